// Does the work of graph ops on parts of their tensors.
#pragma once

#include "dialects/graph/OpKinds.h"
#include "passes/plan/Tiles.h"

namespace gradc::plan {

/// The axis of a view's operand that becomes `axis` of its result, whole and unchanged.
std::optional<int64_t> axisBefore(mlir::Operation *op, int64_t axis);

/// A reshape or a transpose of another tensor of the same shape.
graph::Tensor rearrangedAs(mlir::Operation *view, graph::Tensor x);

/// The same op on other operands. Its first results get these shapes.
graph::Tensors copyOnto(graph::Builder &b, mlir::Operation *op,
                        llvm::ArrayRef<graph::Tensor> operands,
                        llvm::ArrayRef<graph::Shape> shapes);

using PartMaker =
    llvm::function_ref<graph::Tensor(const graph::Dim &first, const graph::Dim &count)>;

/// Replaces `whole` by a parallel loop over parts of its axis 0. If it feeds only elementwise work
/// that ends in writes, such as an update, that work joins the loop and the whole is never stored.
void replaceInParts(graph::Builder &b, mlir::Value whole, const AxisParts &parts, PartMaker make);

} // namespace gradc::plan
