// NAME.json, which describes a compiled folder to the command line.
#pragma once

#include "codegen/Interface.h"
#include "compiler/Pipeline.h"

#include <llvm/Support/JSON.h>

namespace gradc {

std::string writeManifest(mlir::ModuleOp plan, const codegen::Interface &interface,
                          const Pipeline &pipeline, llvm::json::Object digests);

/// The part of it that the object holds too, as gradc_program.description.
std::string writeDescription(mlir::ModuleOp plan, const Pipeline &pipeline);

} // namespace gradc
