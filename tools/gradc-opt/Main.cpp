// MLIR's usual driver, with gradc's dialects, passes and back ends.
#include "compiler/backends/Backend.h"
#include "passes/graph/Pipelines.h"
#include "passes/plan/Passes.h"
#include "passes/plan/Pipelines.h"

#include <llvm/Support/InitLLVM.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/ToolOutputFile.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Support/FileUtilities.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>
#include <mlir/Transforms/Passes.h>

using namespace mlir;
using namespace gradc;
namespace cl = llvm::cl;

namespace {

enum class TargetKind : uint8_t { Cpu, Cuda };
enum class Precision : uint8_t { Float32, Bfloat16 };

/// They mean what they do for `gradc compile`.
struct Flags {
  cl::opt<TargetKind> target{
      "target", cl::desc("The back end, whose facts replace the module's graph.target"),
      cl::values(clEnumValN(TargetKind::Cpu, "cpu", "Its passes are the default"),
                 clEnumValN(TargetKind::Cuda, "cuda", "A CUDA device"))};
  cl::opt<std::string> cudaArchitecture{"cuda-arch", cl::desc("The oldest CUDA device to run on")};
  cl::opt<Precision> precision{"precision", cl::desc("Of products, in the pipelines"),
                               cl::values(clEnumValN(Precision::Float32, "f32", "The default"),
                                          clEnumValN(Precision::Bfloat16, "bf16", "bfloat16"))};

  bool bfloat16() const { return precision == Precision::Bfloat16; }
  CompileOptions options() const {
    return {.target = {.cuda = target == TargetKind::Cuda, .cudaArchitecture = cudaArchitecture},
            .bfloat16 = bfloat16()};
  }
};

/// Runs before the passes of the command line. Without facts, it keeps those of the module.
struct SettleTarget : PassWrapper<SettleTarget, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SettleTarget)

  explicit SettleTarget(std::optional<graph::TargetFacts> facts) : facts(facts) {}

  void runOnOperation() override {
    if (facts)
      setTarget(getOperation(), *facts);
    if (failed(graph::verifyTarget(getOperation())))
      signalPassFailure();
  }

  std::optional<graph::TargetFacts> facts;
};

LogicalResult run(StringRef inputPath, StringRef outputPath, DialectRegistry &registry,
                  std::optional<graph::TargetFacts> facts) {
  std::string reason;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputPath, &reason);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputPath, &reason) : nullptr;
  if (!output)
    throw Error(reason);

  const MlirOptMainConfig asked = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = asked;
  config.setPassPipelineSetupFn([&](PassManager &passes) {
    passes.addPass(std::make_unique<SettleTarget>(facts));
    if (failed(asked.setupPassPipeline(passes)))
      return failure();
    bool wasReplaced = passes.empty() || passes.begin()->getTypeID() != TypeID::get<SettleTarget>();
    if (facts && wasReplaced) {
      llvm::errs() << "gradc-opt: --pass-pipeline drops --target; give each pass as a flag\n";
      return failure();
    }
    return success();
  });
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return failure();
  output->keep();
  return success();
}

} // namespace

int main(int argc, char **argv) try {
  llvm::InitLLVM init(argc, argv);
  DialectRegistry registry;
  registry.insert<graph::GraphDialect>();
  plan::registerDialects(registry);

  // Pipelines are built after the flags are parsed, when there is a back end.
  Flags flags;
  std::unique_ptr<Backend> backend;
  graph::registerPassesAndPipelines([&] {
    return graph::TrainingSpec{.bfloat16 = flags.bfloat16(), .addOwnPasses = backend->ownPasses()};
  });
  plan::registerPlanPasses();
  registerCSEPass();
  PassPipelineRegistration<>(
      "plan-pipeline", "Turns the entries of a program into kernels, and plans their memory",
      [&](OpPassManager &passes) {
        plan::buildKernelPipeline(
            passes, {.bfloat16 = flags.bfloat16(), .addOwnPasses = backend->ownPasses()});
        passes.addPass(plan::createPlanMemory());
      });

  auto [input, output] = registerAndParseCLIOptions(argc, argv, "gradc's pass driver\n", registry);
  backend = Backend::create(flags.options());
  std::optional<graph::TargetFacts> facts;
  if (flags.target.getNumOccurrences() > 0)
    facts = backend->facts();
  return asMainReturnCode(run(input, output, registry, facts));
} catch (const Error &error) {
  llvm::errs() << "gradc-opt: " << error.what() << "\n";
  return EXIT_FAILURE;
}
