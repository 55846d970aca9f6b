// Follows where the elements of a tensor come from, through views that strides alone cannot
// express.
#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::plan {

/// One place of an index that is written in a mixed radix.
struct Digit {
  int64_t extent, stride;
};

/// The digits of an axis, outermost first. None has the extent 1, and none continues the next.
using AxisDigits = llvm::SmallVector<Digit, 2>;
using Digits = llvm::SmallVector<AxisDigits, 4>;

/// Whether `through` can follow it: a view of static shapes that skips nothing but an end.
bool keepsDigits(mlir::Operation *op);

/// Of a tensor itself, as if it were row-major. Nothing unless its shape is static.
std::optional<Digits> digitsOf(mlir::Value value);

/// Applies views, the last one first.
std::optional<Digits> through(std::optional<Digits> digits,
                              llvm::ArrayRef<mlir::Operation *> views);

} // namespace gradc::plan
