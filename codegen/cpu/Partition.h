// Starts the kernels of a plan on the CPU.
#pragma once

#include "codegen/Code.h"

namespace gradc::codegen::cpu {

using KernelFunctions = llvm::DenseMap<mlir::StringAttr, mlir::LLVM::LLVMFuncOp>;

/// Writes a function for each partition of `plan`. A worker's arena follows its kernels' scratch.
void writePartitions(mlir::ModuleOp module, mlir::ModuleOp plan, const Interface &interface,
                     const KernelFunctions &kernels, int64_t kernelScratchBytes);

} // namespace gradc::codegen::cpu
