// The graph ops whose result always goes through memory. Each returns a load of it.
#pragma once

#include "passes/plan/fusion/Storage.h"

namespace gradc::plan {

/// Whether the product is worth register tiles, which need both operands in memory. The others,
/// such as a depthwise convolution, are plain reductions.
bool isTiled(graph::ContractOp op);

/// Whether it is a view of a plan.dequantize, perhaps converted.
bool isDequantized(const Expr &operand);

/// Whether products that convert on reading can take an operand as it is: such a view, a load of
/// 16-bit floats that is widened, or one of a parameter that is rounded to them.
bool isConvertedOnRead(const Expr &operand);

/// Null if `op` is not one of them.
Expr storeResult(Storage &storage, mlir::Operation *op, llvm::ArrayRef<Expr> operands);

/// The element of `table`, which is a load, that a gather reads or a scatter writes.
Expr indexedElement(const Expr &table, ShapeRef tableShape, llvm::ArrayRef<Expr> indices,
                    AxesRef axes, int64_t rank);

/// Of a graph.contract or a plan.multiply.
template <typename Op>
Shape loopExtentsOf(Op op) {
  Shape extents = graph::shapeOf(op);
  for (auto [operand, own] :
       llvm::zip(op->getOperands(), std::array{op.getLhsLoops(), op.getRhsLoops()})) {
    for (auto [loop, extent] : llvm::zip(own, graph::shapeOf(operand))) {
      extents.resize(std::max<size_t>(extents.size(), loop + 1));
      extents[loop] = extent;
    }
  }
  return extents;
}

} // namespace gradc::plan
