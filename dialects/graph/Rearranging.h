// Follows axes through views, and copies ops onto other tensors.
#pragma once

#include "dialects/graph/Builder.h"
#include "dialects/graph/OpKinds.h"

namespace gradc::graph {

/// The axis of a view's operand that becomes `axis` of its result, whole and unchanged.
std::optional<int64_t> axisBefore(mlir::Operation *op, int64_t axis);

/// Whether any of some tensors of one shape changes along an axis. It may say so of one that does
/// not.
bool variesAlong(mlir::ValueRange tensors, int64_t axis);

/// A reshape or a transpose of another tensor of the same shape.
Tensor rearrangedAs(mlir::Operation *view, Tensor x);

/// The same op on other operands. Its first results get these shapes.
Tensors copyOnto(Builder &b, mlir::Operation *op, llvm::ArrayRef<Tensor> operands,
                 llvm::ArrayRef<Shape> shapes);

} // namespace gradc::graph
