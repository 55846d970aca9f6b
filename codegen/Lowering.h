// From the generators' loops and vectors to LLVM IR.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir {
class ConversionTarget;
class LLVMTypeConverter;
class RewritePatternSet;
} // namespace mlir

namespace gradc::codegen {

enum class Format : uint8_t { Llvm, Assembly, Object };

/// Loads what the generators write and what it is lowered through.
void loadDialects(mlir::MLIRContext &context);

/// Adds the patterns and legal ops of a device's own dialects. Its back end converts bfloat16.
using ExtendLowering = llvm::function_ref<void(mlir::LLVMTypeConverter &, mlir::RewritePatternSet &,
                                               mlir::ConversionTarget &)>;
std::unique_ptr<llvm::Module> lowerToLlvm(mlir::ModuleOp module, llvm::LLVMContext &context,
                                          ExtendLowering extend = {});

/// `pipeline` is spelled as for opt.
void optimize(llvm::Module &module, llvm::TargetMachine &machine, llvm::StringRef pipeline);
std::string print(llvm::Module &module, llvm::TargetMachine &machine, Format format);

} // namespace gradc::codegen
