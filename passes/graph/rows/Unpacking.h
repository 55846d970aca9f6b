// For whatever computes attention only on whole samples.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

/// The tensors that place the rows of packed attention or of its gradient. Empty for any other op.
mlir::ValueRange packingOf(mlir::Operation *op);

/// The results of such an op, from the same op on all positions. Empty for any other op.
Tensors withoutPacking(mlir::Operation *op, Builder &b);

/// Replaces each such op by those.
void unpackAttention(mlir::ModuleOp module);

} // namespace gradc::graph
