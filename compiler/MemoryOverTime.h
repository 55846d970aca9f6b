#pragma once

#include <llvm/Support/JSON.h>
#include <mlir/IR/BuiltinOps.h>

namespace gradc {

/// The manifest's account of the workspace during a step, and of what fills it at the peak.
llvm::json::Object describeMemoryOverTime(mlir::ModuleOp plan);

} // namespace gradc
