// Where in its partitions a program tells the runtime how far it has come.
#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::codegen::cuda {

/// Each holds at most one step of a partition, which the call of that name in gradc_abi_device
/// precedes.
struct Pauses {
  explicit Pauses(mlir::ModuleOp plan);

  bool precede(mlir::Operation *step) const {
    return reports.contains(step) || confirms.contains(step);
  }

  llvm::DenseSet<mlir::Operation *> reports, confirms;
};

} // namespace gradc::codegen::cuda
