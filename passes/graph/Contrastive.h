// A loss over pairs, in which the other pairs of the batch are the negatives.
#pragma once

#include "dialects/graph/Builder.h"
#include "passes/graph/LossSpec.h"

namespace gradc::graph {

/// A vector for each sample of a [samples, positions, features] output. `mask` may be null.
Tensor pooled(Tensor hidden, Tensor mask, Pooling pooling);

/// For each pair of consecutive rows: the cross-entropy of the first one finding the second among
/// all second ones, by their cosines.
Tensor contrastive(Tensor embeddings, const LossOptions &options);

} // namespace gradc::graph
