// NAME.json, which describes a compiled folder to the command line.
#pragma once

#include "codegen/Interface.h"
#include "compiler/Pipeline.h"

#include <llvm/Support/JSON.h>

namespace gradc {

std::string writeManifest(mlir::ModuleOp plan, const codegen::Interface &interface,
                          const Pipeline &pipeline, llvm::json::Object digests);

} // namespace gradc
