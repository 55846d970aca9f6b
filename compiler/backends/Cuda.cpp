#include "codegen/cuda/Generate.h"
#include "codegen/cuda/Ptx.h"
#include "compiler/backends/Backend.h"
#include "passes/graph/Passes.h"
#include "passes/graph/Pipelines.h"
#include "passes/plan/Passes.h"
#include "support/Triple.h"

#include <mlir/Pass/PassManager.h>

using namespace mlir;

namespace gradc {
namespace {

constexpr int64_t withBfloat16 = 80;

codegen::cpu::Target hostOf(const TargetOptions &target) {
  // Code that only starts kernels gains nothing from this processor's extensions.
  auto host =
      codegen::cpu::Target::find(target.triple, target.cpu.empty() ? "generic" : target.cpu);
  if (!rt::hasSharedLibrary(host.triple))
    throw Error("--target cuda is for Linux, and not for " + host.triple + "; leave one out");
  return host;
}

int64_t capabilityOf(const CompileOptions &options) {
  int64_t capability = codegen::cuda::capabilityOf(options.target.cudaArchitecture);
  if (!options.bfloat16 || capability >= withBfloat16)
    return capability;
  if (!options.target.cudaArchitecture.empty())
    throw Error("--precision bf16 needs --cuda-arch sm_80 or later");
  return withBfloat16;
}

class CudaBackend : public Backend {
public:
  explicit CudaBackend(const CompileOptions &options)
      : Backend(hostOf(options.target)), capability(capabilityOf(options)),
        bfloat16(options.bfloat16), hasBudget(options.training.workspaceBudget.has_value()),
        disabledPasses(options.disabledPasses) {}

  StringRef name() const override { return "cuda"; }
  std::optional<std::string> deviceArchitecture() const override {
    return "sm_" + std::to_string(capability);
  }

  graph::TargetFacts facts() const override {
    bool hasBfloat16 = capability >= withBfloat16;
    return {.hasWorkers = false,
            .hostReadsMemory = false,
            .fastScatters = false,
            .bandwidthBound = true,
            .productsHaveEpilogues = false,
            .productsConvertOnRead = false,
            .productsAddInPlace = true,
            .filterOutputsInnermost = false,
            .takesProducts = true,
            .takesConvolutions = true,
            .takesAttention = true,
            .takesSegmentSums = true,
            .attendsInBfloat16 = hasBfloat16,
            // Beyond this, a few rows fill a block's shared memory. Older devices have less of it.
            .widestHead = hasBfloat16 ? 256 : 160,
            // Kernels have to be large, and these are still little beside a device's memory.
            .pieceBytes = int64_t{64} << 20,
            .logitPieceBytes = int64_t{512} << 20,
            .uncachedRowLength = 8192,
            .rowAlignmentBytes = 16,
            .residentBlocks = 1024};
  }

  void addPasses(Hook hook, OpPassManager &passes) const override {
    auto addOptional = [&](std::unique_ptr<Pass> pass) {
      graph::addOptionalPass(passes, std::move(pass), disabledPasses);
    };
    switch (hook) {
    case Hook::BeforeAutodiff:
      if (bfloat16) {
        addOptional(graph::createJoinProducts());
        passes.addPass(graph::createSimplify());
      }
      break;
    case Hook::Composites:
      addOptional(plan::createStreamAttention({bfloat16}));
      break;
    case Hook::Primitives:
      // The second round sees as one the conversions that the first has brought together.
      for (int round = 0; round < 2; ++round) {
        passes.addPass(plan::createSinkConcats());
        passes.addPass(graph::createSimplify());
      }
      break;
    case Hook::Convolutions:
      addOptional(plan::createKeepConvolutions());
      break;
    case Hook::Contractions:
      // No activation is repeated, since each repeat would cost a launch.
      break;
    case Hook::Products:
      passes.addPass(plan::createFormProducts());
      break;
    case Hook::Kernels:
      if (!hasBudget)
        passes.addPass(plan::createGatherUpdates());
      break;
    }
  }

  int64_t workerBytes(ModuleOp) const override { return 0; }

  std::string generate(ModuleOp plan, const codegen::ProgramFacts &program,
                       codegen::Format format) const override {
    return codegen::cuda::generate(plan, codegen::Interface(plan), host, capability, program,
                                   format);
  }

private:
  int64_t capability;
  bool bfloat16, hasBudget;
  std::vector<std::string> disabledPasses;
};

} // namespace

std::unique_ptr<Backend> createCudaBackend(const CompileOptions &options) {
  return std::make_unique<CudaBackend>(options);
}

} // namespace gradc
