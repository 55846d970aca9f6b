// The logarithms of probabilities, built from what the model squashed. They stay finite where the
// probability itself rounds to 0 or 1.
#pragma once

#include "dialects/graph/Builder.h"
#include "passes/graph/Probabilities.h"

namespace gradc::graph {

/// Rearranges what `replace` gives for beforeRearranging(value) as `value` was, in at least f32.
Tensor rearrangedLike(Builder &b, mlir::Value value,
                      llvm::function_ref<Tensor(mlir::Value)> replace);

/// The results are at least f32. Where no exact form is known, they stop at that of the smallest
/// normal number.
class Logarithms {
public:
  Logarithms(Builder &b, Magnitudes &magnitudes) : b(b), magnitudes(magnitudes) {}

  Tensor of(mlir::Value probability);
  Tensor ofComplement(mlir::Value probability);

private:
  Tensor exactly(mlir::Value value);

  Builder &b;
  Magnitudes &magnitudes;
  llvm::DenseMap<mlir::Value, Tensor> built;
};

} // namespace gradc::graph
