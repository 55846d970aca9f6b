// Turns a planned module into machine code for a CPU.
#pragma once

#include "codegen/Descriptor.h"
#include "codegen/Lowering.h"
#include "codegen/cpu/Target.h"

namespace gradc::codegen::cpu {

std::string generate(mlir::ModuleOp plan, const Interface &interface, const Target &target,
                     ProgramFacts facts, Format format);

/// The last step of that, for a module that has the functions of all partitions.
std::string finishObject(mlir::ModuleOp module, mlir::ModuleOp plan, const Interface &interface,
                         const Target &target, ProgramFacts facts, Format format);

/// The memory that each thread will need, besides the arenas, in the variant that needs most.
int64_t workerBytes(mlir::ModuleOp plan, const Target &target);

} // namespace gradc::codegen::cpu
