// The formulas of linear_cross_entropy, for all of its rows and classes or for some.
#pragma once

#include "passes/graph/Formulas.h"

namespace gradc::graph {

struct OutputLayer {
  /// The first of the operands, which the op and its gradient have alike.
  static OutputLayer of(llvm::ArrayRef<Tensor> operands) {
    return {operands[0], operands[1], operands[2], operands[3]};
  }

  /// These are [N, V]. The slope is the gradient of the logits.
  Tensor logits() const {
    Tensor x = widened(input);
    return contract(x, {0, 2}, widened(weight), {1, 2}, {0, 1}) + widened(bias);
  }
  Tensor slope(Tensor lossGradient) const {
    return crossEntropyGradient(logits(), labels, 1, lossGradient);
  }

  Tensor loss() const { return crossEntropy(logits(), labels, 1); }

  Tensor inputGradient(Tensor slope) const {
    return contract(slope, {0, 1}, widened(weight), {1, 2}, {0, 2});
  }
  Tensor weightGradient(Tensor slope) const {
    return contract(slope, {0, 1}, widened(input), {0, 2}, {1, 2});
  }
  static Tensor biasGradient(Tensor slope) { return slope.sum(Axes{0}); }
  /// In the order of the operands.
  Tensors gradients(Tensor slope) const {
    return {inputGradient(slope), weightGradient(slope), biasGradient(slope)};
  }

  Tensor input, weight, bias, labels;
};

} // namespace gradc::graph
