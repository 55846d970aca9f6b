// Does the work of graph ops on parts of their tensors.
#pragma once

#include "dialects/graph/Rearranging.h"
#include "passes/plan/Tiles.h"

namespace gradc::plan {

using PartMaker =
    llvm::function_ref<graph::Tensor(const graph::Dim &first, const graph::Dim &count)>;

/// Replaces `whole` by a parallel loop over parts of its axis 0. If it feeds only elementwise work
/// that ends in writes, such as an update, that work joins the loop and the whole is never stored.
void replaceInParts(graph::Builder &b, mlir::Value whole, const AxisParts &parts, PartMaker make);

} // namespace gradc::plan
