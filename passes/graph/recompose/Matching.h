// What the passes that find composites share.
#pragma once

#include "passes/graph/Passes.h"

namespace gradc::graph {

/// The value of every element, if `tensor` is a float constant with just one.
std::optional<double> constantOf(mlir::Value tensor);

/// The op of this kind that computes `value`, or null.
BinaryOp producer(mlir::Value value, BinaryKind kind);

/// A tensor times a finite constant.
struct Scaled {
  mlir::Value input;
  double factor;
};
/// Recognizes a product with a constant and a quotient by one.
std::optional<Scaled> asScaled(mlir::Value value);

/// The reads of trainable parameters and of inputs whose gradient is asked for.
llvm::SmallVector<mlir::Value> differentiableReads(mlir::ModuleOp module);

/// Calls `visit` for each op in order, and reports a gradc::Error at the op that it came from.
mlir::LogicalResult visitOps(mlir::Operation *root,
                             llvm::function_ref<void(mlir::Operation *)> visit);

} // namespace gradc::graph
