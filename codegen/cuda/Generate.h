// Turns a planned module into an object that holds CUDA kernels, and the host code that starts
// them.
#pragma once

#include "codegen/cpu/Generate.h"

namespace gradc::codegen::cuda {

/// Format::Llvm and Format::Assembly give the kernels alone, as NVVM IR and as PTX.
std::string generate(mlir::ModuleOp plan, const Interface &interface, const cpu::Target &host,
                     int64_t capability, ProgramFacts facts, Format format);

} // namespace gradc::codegen::cuda
