// Arithmetic in place of instructions that a processor lacks. LLVM would call helpers for them,
// which the libraries of Windows, Android and Apple do not all have.
#pragma once

#include "codegen/cpu/Target.h"

#include <mlir/IR/BuiltinOps.h>

namespace gradc::codegen::cpu {

void substituteMissingInstructions(mlir::ModuleOp module, const Target &target);

} // namespace gradc::codegen::cpu
