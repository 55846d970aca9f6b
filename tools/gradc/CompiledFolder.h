#pragma once

#include "tools/gradc/Command.h"
#include "train/data/Samples.h"

#include <gradc/gradc.hpp>
#include <nlohmann/json_fwd.hpp>

namespace gradc::cli {

using Json = nlohmann::ordered_json;

/// Text that is valid whatever bytes the names hold.
std::string dump(const Json &json);

Flag nameFlag();
/// The flags of every command that runs a compiled folder.
FlagGroup folderFlags();
gradc_options trainerOptions(const Arguments &arguments);

/// A model's only loss, where that compares an output with an input of the same samples.
struct SoleLoss {
  bool isRegression() const { return kind == "mse" || kind == "l1"; }

  std::string kind;
  size_t output = 0;
  size_t labels = 0; ///< The input.
  size_t classAxis = 0;
  int64_t ignoredLabel = 0;
  double threshold = 0; ///< Above which an output of bce-with-logits says yes.
};

/// What `gradc compile` wrote.
class CompiledFolder {
public:
  /// `name` chooses among several models in one folder.
  explicit CompiledFolder(const std::string &folder, const std::optional<std::string> &name = {});

  const Json &manifest() const { return *json; }
  std::string file(std::string_view extension) const { return concat(stem, extension); }
  /// Loads the library on first use. It stays loaded as long as a copy of this object lives.
  const gradc_program *program() const;
  /// With the initial weights.
  Trainer makeTrainer(const gradc_options &options) const;

  std::vector<data::InputSpec> inputs() const;
  /// Why axis 0 of the inputs does not count samples, if it does not.
  std::string whyWhole() const;
  std::vector<std::string> losses() const;
  std::optional<std::string> lossOption(std::string_view key) const;
  std::optional<SoleLoss> soleLoss() const;
  /// Whether training normalizes by the statistics of a batch.
  bool hasBatchStatistics() const;
  /// Whether the losses of batches add up, and do not average.
  bool lossIsSum() const;

private:
  std::string stem;
  std::shared_ptr<const Json> json;
  mutable std::shared_ptr<void> library;
  mutable const gradc_program *descriptor = nullptr;
};

} // namespace gradc::cli
