// Rearrangements that only change the places that an expression reads.
#pragma once

#include "passes/plan/fusion/Expr.h"

namespace gradc::plan {

/// Axis i of the operand becomes axis axes[i] of `rank` axes.
Expr spreadView(const Expr &value, AxesRef axes, int64_t rank);
Expr sliceView(const Expr &value, ShapeRef starts, AxesRef steps);
Expr windowsView(const Expr &value, AxesRef strides, AxesRef dilations);
/// Null if strides cannot express it.
Expr reshapeView(const Expr &value, ShapeRef from, ShapeRef to);

/// Whether two lists of strides reach the same elements.
bool liesAs(ShapeRef strides, ShapeRef others, ShapeRef shape);
/// Whether it is a load of dense row-major memory, from the start of its buffer.
bool isRowMajor(const Expr &expr, ShapeRef shape);

} // namespace gradc::plan
