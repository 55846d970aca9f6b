// How much a launch computes and moves at the largest dimensions, for profiles.
#pragma once

#include "codegen/Interface.h"

namespace gradc::codegen {

struct Work {
  double flops = 0;
  double bytes = 0;
  /// How many runs of kernels those are spread over.
  double runs = 0;
};

struct LaunchWork {
  Work most;
  /// Where the work follows one of interface.computed: its number, that dimension's bound here, and
  /// the work if it is 0.
  std::optional<size_t> extent;
  int64_t largestExtent = 0;
  Work least;
  /// Where it follows the data in any other way, so that only the most is known.
  bool isBound = false;
};

/// One for each of interface.launches, over all its runs in a call. Every tile counts as much as
/// the first, and every loop runs to its bound.
std::vector<LaunchWork> estimateWork(mlir::ModuleOp plan, const Interface &interface);

} // namespace gradc::codegen
