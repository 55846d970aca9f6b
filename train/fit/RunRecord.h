#pragma once

#include "support/Properties.h"
#include "train/fit/FitOptions.h"

namespace gradc::train {

/// What a checkpoint knows about its run besides the trainer's own settings. An older checkpoint
/// knows less, and is held only to that.
class RunRecord {
public:
  /// It is empty without a checkpoint, for a run that does not resume.
  explicit RunRecord(const std::optional<std::string> &checkpoint);

  template <typename T = int64_t>
  std::optional<T> earlier(const std::string &key) const {
    const auto found = properties.find("train." + key);
    const T *value = found == properties.end() ? nullptr : std::get_if<T>(&found->second);
    return value == nullptr ? std::nullopt : std::optional(*value);
  }
  /// What the options say, or else what the earlier run had.
  std::optional<int64_t> batchSize(const FitOptions &options) const;
  int accumulate(const FitOptions &options) const;
  /// A value that was stored as JSON text, or null.
  Json earlierJson(const std::string &key) const;

  /// These fail, naming the difference, if the run would not go on as before.
  void requireSameModel(const Model &model) const;
  void requireSameData(const Json &fingerprints, int64_t samples) const;

  std::string optimizer;

private:
  template <typename... Parts>
  [[noreturn]] void refuseToResume(std::string_view remedy, const Parts &...difference) const;

  std::string label;
  rt::Properties properties;
};

void record(Trainer &trainer, const std::string &key, const Property &value);
void recordJson(Trainer &trainer, const std::string &key, const Json &value);
/// Records what requireSameModel() and requireSameData() compare.
void recordModelAndData(Trainer &trainer, const Model &model, const Json &fingerprints,
                        int64_t samples);

} // namespace gradc::train
