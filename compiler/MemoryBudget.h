// Fits a whole process to --memory-budget.
#pragma once

#include "compiler/Pipeline.h"

#include <llvm/Support/JSON.h>

namespace gradc {

/// Plans the memory of a module that has its kernels, and adds the repeats and fetches that it
/// takes. If nothing fits, the error gives the smallest budget that does.
void fitToMemory(Pipeline &pipeline, mlir::ModuleOp module);

/// For the manifest, of a module that has been fitted. Nothing for any other.
std::optional<llvm::json::Object> describeMemoryBudget(mlir::ModuleOp module);

} // namespace gradc
