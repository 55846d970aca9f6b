// The kinds of graph op that passes look for or look through. A null op is of no kind.
#pragma once

#include "dialects/graph/Ops.h"

namespace gradc::graph {

inline bool isElementwise(mlir::Operation *op) {
  return mlir::isa_and_nonnull<UnaryOp, BinaryOp, CompareOp, SelectOp, ConvertOp, RandomOp>(op);
}

/// Whether it only picks and arranges the elements of its operand, none of them in windows.
inline bool isView(mlir::Operation *op) {
  return mlir::isa_and_nonnull<BroadcastOp, ReshapeOp, TransposeOp, SliceOp>(op);
}

/// Whether it is a view that has each element of its operand just once.
inline bool isPermutation(mlir::Operation *op) {
  return mlir::isa_and_nonnull<ReshapeOp, TransposeOp>(op);
}

/// The tensor that `value` is a view of, through any number of them, or else itself.
inline mlir::Value beforeViews(mlir::Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

inline bool isParameterRead(mlir::Operation *op) {
  auto read = mlir::dyn_cast_or_null<ReadOp>(op);
  return read && read.getSlot() == Slot::Parameter;
}

/// Whether a conversion between these element types takes a 16-bit float to float32.
inline bool isWidening(mlir::Type from, mlir::Type to) {
  return mlir::isa<mlir::BFloat16Type, mlir::Float16Type>(from) && to.isF32();
}

inline bool isWidening(mlir::Operation *op) {
  auto convert = mlir::dyn_cast_or_null<ConvertOp>(op);
  return convert && isWidening(elementOf(convert.getInput()), elementOf(convert));
}

/// The 16-bit tensor that `value` is the float32 of, or null.
inline mlir::Value narrowSourceOf(mlir::Value value) {
  return isWidening(value.getDefiningOp()) ? value.getDefiningOp()->getOperand(0) : mlir::Value();
}

inline bool isWidenedBfloat16(mlir::Value value) {
  mlir::Value source = narrowSourceOf(value);
  return source && elementOf(source).isBF16();
}

} // namespace gradc::graph
