// Finds, at run time, the last keys that attention's mask hides from a whole tile of queries.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::plan {

/// Keys are left out in blocks of this many, so that rows stay whole vectors.
constexpr int64_t keysPerBlock = 32;

/// Whether an attention op or its gradient has a mask that may hide other keys from each query, as
/// a causal one does, and that is cheap to look through.
bool mayHideKeys(mlir::Operation *op);

/// For each sample and query, the last key that has any weight.
graph::Tensor lastKeys(graph::Builder &b, mlir::Operation *op);

/// Whether the bias, allowed or fill change along an axis of the scores. It may say so of a mask
/// that does not.
bool maskVariesAlong(mlir::Operation *attention, int64_t scoreAxis);

} // namespace gradc::plan
