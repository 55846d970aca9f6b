// The means within a loss that the model, or a loss file, has reduced itself.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

/// A loss before its reduction, and the scalar that its mean divides by.
struct Samples {
  Tensor losses, count;
  /// The model reduced the loss itself, and `count` only weights one batch against another.
  bool isReduced = false;
  double factor = 1;
};

/// Takes a scalar apart into terms that it adds up. One that divides a sum by another that the data
/// alone decides, such as the weights of the valid labels, counts by that. Any other counts by
/// `batchSize`.
llvm::SmallVector<Samples> findMeans(Tensor loss, Tensor batchSize);

/// Whether a scalar is sure to be a sum over samples that are each computed alone. That shows only
/// if `batch` is ranged: with a fixed one, any factor may be its reciprocal.
bool isSumOverSamples(Tensor loss, const Dim &batch);

} // namespace gradc::graph
