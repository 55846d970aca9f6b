// The stage from graph IR with gradients to kernels. Its errors are MLIR diagnostics.
#pragma once

#include "passes/Hooks.h"

#include <string>
#include <vector>

namespace gradc::plan {

struct KernelSpec {
  bool bfloat16 = false;
  /// The optional passes to leave out, by their names in gradc-opt.
  std::vector<std::string> disabledPasses;
  AddOwnPasses addOwnPasses;
  /// Whether an output layer may hold all its logits rather than compute some twice.
  bool keepLogits = true;
};

/// Replaces the graph entries by kernels and launches, for the target that the module describes.
void buildKernelPipeline(mlir::OpPassManager &passes, const KernelSpec &spec);

} // namespace gradc::plan
