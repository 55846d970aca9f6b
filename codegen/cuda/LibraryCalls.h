// Writes the host code that describes a product or a convolution to the runtime.
#pragma once

#include "codegen/Code.h"

namespace gradc::codegen::cuda {

/// The words of one of the structures in abi.h.
struct LibraryCall {
  /// Its offset in gradc_abi_device.
  int64_t function;
  Values fields;
};

/// Nothing unless a library does the kernel's work. `addressOf` takes an argument of the kernel.
std::optional<LibraryCall> libraryCallOf(Code &code, plan::KernelOp kernel,
                                         llvm::function_ref<mlir::Value(mlir::Value)> addressOf);

} // namespace gradc::codegen::cuda
