// Overlapping windows added up without a scatter: each element collects its own terms.
#pragma once

#include "passes/plan/fusion/Expr.h"

namespace gradc::plan {

/// The result of `op`, given its input. Null if an element has too many terms.
Expr collectWindows(graph::OverlapAddOp op, const Expr &windows);

} // namespace gradc::plan
