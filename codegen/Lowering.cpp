#include "codegen/Lowering.h"

#include "dialects/Error.h"

#include <llvm/IR/Module.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/LLVMCommon/ConversionTarget.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Transforms/Passes.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlow.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Math/Transforms/Passes.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

using namespace mlir;

namespace gradc::codegen {
namespace {

/// Spells out what would otherwise be a call for each element: polynomials for the common
/// functions of float32, and bit arithmetic for bfloat16.
LogicalResult expandCalls(ModuleOp module, bool expandsBfloat16) {
  RewritePatternSet patterns(module.getContext());
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef) { return true; });
  if (expandsBfloat16)
    arith::populateExpandBFloat16Patterns(patterns);
  SmallVector<Operation *> candidates;
  module.walk([&](Operation *op) {
    if (isa<math::MathDialect>(op->getDialect()) || isa<arith::ExtFOp, arith::TruncFOp>(op))
      candidates.push_back(op);
  });
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps).enableFolding(false);
  if (failed(applyOpPatternsGreedily(candidates, std::move(patterns), config)))
    return failure();

  // Without the instruction, math.fma is a slow call. This is then a multiply and an add.
  IRRewriter rewriter(module.getContext());
  module.walk([&](math::FmaOp fma) {
    rewriter.setInsertionPoint(fma);
    rewriter.replaceOpWithNewOp<LLVM::FMulAddOp>(fma, fma.getA(), fma.getB(), fma.getC());
  });
  return success();
}

LogicalResult convertToLlvmDialect(ModuleOp module, ExtendLowering extend) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget legal(*context);
  legal.addLegalOp<ModuleOp>();
  if (extend)
    extend(types, patterns, legal);
  ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(module, legal, std::move(patterns), config);
}

} // namespace

void loadDialects(MLIRContext &context) {
  context.loadDialect<arith::ArithDialect, cf::ControlFlowDialect, LLVM::LLVMDialect,
                      math::MathDialect, scf::SCFDialect, vector::VectorDialect>();
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
}

std::unique_ptr<llvm::Module> lowerToLlvm(ModuleOp module, llvm::LLVMContext &context,
                                          ExtendLowering extend) {
  std::string reason;
  ScopedDiagnosticHandler handler(
      module.getContext(), [&](Diagnostic &diagnostic) { reason += ": " + diagnostic.str(); });
  std::unique_ptr<llvm::Module> lowered;
  if (succeeded(verify(module)) && succeeded(expandCalls(module, !extend)) &&
      succeeded(convertToLlvmDialect(module, extend)))
    lowered = translateModuleToLLVMIR(module, context, "gradc");
  if (!lowered)
    throw Error("a fault in gradc: its generated code cannot be lowered to LLVM IR" + reason);
  return lowered;
}

} // namespace gradc::codegen
