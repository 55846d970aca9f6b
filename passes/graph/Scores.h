// An output of the model, as a loss over classes reads it. It may hold logits or probabilities.
#pragma once

#include "passes/graph/Logarithms.h"

namespace gradc::graph {

/// What the loss found out about an output, which the manifest passes on to whoever scores it.
constexpr llvm::StringLiteral probabilityAttribute = "probability";
constexpr llvm::StringLiteral classAxisAttribute = "class_axis";

class Scores {
public:
  explicit Scores(Tensor output);

  bool areProbabilities() const { return magnitude && magnitude->isProbability(); }
  bool areAtMostOne() const { return magnitude && magnitude->isAtMostOne(); }
  /// Along which the model took its softmax or log-softmax.
  std::optional<int64_t> softmaxAxis() const;

  /// What cross-entropy takes the softmax of, in at least f32.
  Tensor logits();
  /// Minus the logarithms of the probabilities of yes and of no, in at least f32.
  std::pair<Tensor, Tensor> surprises();

private:
  Tensor beforeSquashing();

  Builder &b;
  Magnitudes magnitudes;
  mlir::Value value;
  std::optional<Magnitude> magnitude;
};

} // namespace gradc::graph
