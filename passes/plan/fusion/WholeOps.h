// Schedules the ops that a back end takes whole, other than products.
#pragma once

#include "passes/plan/fusion/Storage.h"

namespace gradc::plan {

/// A load of each result, or none if `op` is not one that the target takes.
llvm::SmallVector<Expr> storeWholeResults(Storage &storage, mlir::Operation *op,
                                          llvm::ArrayRef<Expr> operands);

/// Whether the op reads this operand from memory.
bool isReadWhole(mlir::OpOperand &use);
/// Whether the op evaluates this operand for each of attention's scores.
bool isOfScores(mlir::OpOperand &use);

/// Whether it is a load whose last axis lies along memory, in rows that the target finds aligned.
bool hasAlignedRows(const Expr &value, const TargetFacts &facts);
/// The same values as a library's convolution takes them, copied if need be.
Expr forConvolution(Storage &storage, const Expr &value, ShapeRef shape);

} // namespace gradc::plan
