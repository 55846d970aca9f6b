#pragma once

#include "dialects/graph/Ops.h"

namespace gradc::graph {

/// Whether `--precision bf16` applies to a product.
bool isWorthNarrowing(ContractOp product);

} // namespace gradc::graph
