// Schedules the ops that a device takes whole, other than products.
#pragma once

#include "passes/plan/fusion/Storage.h"

namespace gradc::plan {

/// A load of each result, or none if `op` is not one of them.
llvm::SmallVector<Expr> storeWholeResults(Storage &storage, mlir::Operation *op,
                                          llvm::ArrayRef<Expr> operands);

/// Whether the op reads this operand from memory.
bool isReadWhole(mlir::OpOperand &use);
/// Whether the op evaluates this operand for each of attention's scores.
bool isOfScores(mlir::OpOperand &use);

/// Whether it is a load whose last axis lies in whole vectors of a device.
bool hasAlignedRows(const Expr &value);
/// The same values as a library's convolution takes them, copied if need be.
Expr forConvolution(Storage &storage, const Expr &value, ShapeRef shape);

} // namespace gradc::plan
