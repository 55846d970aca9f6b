// Overlapping windows added up for a device, where each element collects its own terms.
#pragma once

#include "passes/plan/fusion/Expr.h"

namespace gradc::plan {

/// The result of `op`, given its input. Null if an element has too many terms.
Expr collectWindows(graph::OverlapAddOp op, const Expr &windows);

} // namespace gradc::plan
