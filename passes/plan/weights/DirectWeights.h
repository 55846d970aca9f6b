#pragma once

#include "dialects/graph/Ops.h"

namespace gradc::plan {

/// Lets a product read its operand through a plan.dequantize of its own. Returns false and changes
/// nothing unless the product is tiled and that is part of a quantised matrix.
bool readDirectly(graph::ContractOp op, unsigned side);

} // namespace gradc::plan
