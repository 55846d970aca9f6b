// Rewrites a group as a plan.kernel.
#pragma once

#include "passes/plan/fusion/Group.h"
#include "passes/plan/fusion/WholeKernel.h"

namespace gradc::plan {

struct KernelArgument {
  Buffer *buffer;
  Dim offset; ///< In elements.
};

struct WrittenKernel {
  /// It has no name yet, and is in no block.
  mlir::OwningOpRef<KernelOp> kernel;
  llvm::SmallVector<KernelArgument> arguments;
  /// If not zero, the kernel takes a workspace of this size after its other arguments.
  int64_t workspaceBytes = 0;
};

WrittenKernel writeKernel(const Group &group, mlir::Location location, const TargetFacts &facts);
WrittenKernel writeKernel(const WholeKernel &whole);

} // namespace gradc::plan
