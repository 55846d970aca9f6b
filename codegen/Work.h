// How much a launch computes and moves at the largest dimensions, for profiles.
#pragma once

#include "codegen/Interface.h"

namespace gradc::codegen {

struct Work {
  double flops = 0;
  double bytes = 0;
};

/// One for each of interface.launches, over all its runs in a call. Every tile counts as much as
/// the first, and every loop runs to its bound.
std::vector<Work> estimateWork(mlir::ModuleOp plan, const Interface &interface);

} // namespace gradc::codegen
