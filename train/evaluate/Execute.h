// Running a compiled model on buffers of its own sizing.
#pragma once

#include "train/Model.h"

namespace gradc::train {

using Inputs = std::span<const DLTensor>;
using Results = std::map<std::string, data::Buffer>;

/// A buffer for each output, of the size that these inputs give it.
struct Outputs {
  Outputs(Trainer &trainer, Inputs inputs);
  /// Right after the call that filled them: cuts each down to its shape, if that depends on data.
  void trim(Trainer &trainer);

  std::vector<data::Buffer> buffers;
  std::vector<DLTensor> views;
};

/// The loss of many batches, as if they were one.
class LossTotal {
public:
  explicit LossTotal(bool isSum) : isSum(isSum) {}

  void add(const gradc_result &batch, double times = 1) {
    sum += times * (isSum ? batch.loss : batch.loss * batch.loss_weight);
    weight += times * batch.loss_weight;
  }
  bool isEmpty() const { return weight == 0; }
  double value() const { return isSum || weight == 0 ? sum : sum / weight; }

private:
  bool isSum;
  double sum = 0;
  double weight = 0;
};

inline std::string gradientName(std::string_view tensor) { return concat("grad/", tensor); }

/// Adds the outputs by name.
void addOutputs(Results &results, const gradc_program *program, Outputs outputs);
/// Adds "loss", unless the model has an output of that name.
void addLoss(Results &results, const gradc_program *program, double loss);

/// Outputs, any loss, and all gradients, from one run in training mode. Without a loss, the
/// gradients start from `outputGradients`.
Results runGradients(Trainer &trainer, Inputs inputs, Inputs outputGradients, bool hasLoss);

} // namespace gradc::train
