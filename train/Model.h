#pragma once

#include "train/Wording.h"
#include "train/data/Samples.h"

#include <gradc/gradc.hpp>
#include <nlohmann/json_fwd.hpp>

namespace gradc::train {

using Json = nlohmann::ordered_json;

/// Text that is valid whatever bytes the names hold.
std::string dump(const Json &json);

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

/// A compiled program, and what its manifest says of its tensors and its loss.
class Model {
public:
  /// By the description that the object itself holds. The runtime must have accepted it.
  explicit Model(const gradc_program *program);
  virtual ~Model() = default;

  const Json &manifest() const { return *json; }
  virtual const gradc_program *program() const { return descriptor; }

  std::vector<data::InputSpec> inputs() const;
  /// Why axis 0 of the inputs does not count samples, if it does not.
  std::string whyWhole() const;
  std::vector<std::string> losses() const;
  bool hasLoss(std::string_view kind) const;
  /// Whether the loss takes each two consecutive rows as a pair.
  bool takesPairs() const;
  int64_t ignoredLabel() const;
  std::optional<std::string> lossOption(std::string_view key) const;
  std::optional<SoleLoss> soleLoss() const;
  /// Whether training normalizes by the statistics of a batch.
  bool hasBatchStatistics() const;
  /// Whether the losses of batches add up, and do not average.
  bool lossIsSum() const;
  /// Under a memory budget, the bytes of data that may be held in memory.
  std::optional<int64_t> roomForData() const;
  /// Whether that budget has no room for the outputs of an evaluation.
  bool evaluatesLossOnly() const;

protected:
  /// For a model with a manifest of its own, which may load its program later.
  Model() = default;

  std::shared_ptr<const Json> json;
  mutable const gradc_program *descriptor = nullptr;
};

} // namespace gradc::train
