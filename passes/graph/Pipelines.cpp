#include "passes/graph/Pipelines.h"

#include "passes/graph/Passes.h"

#include <mlir/Pass/PassManager.h>

using namespace mlir;

namespace gradc::graph {
namespace {

#define GEN_PASS_REGISTRATION
#include "passes/graph/Passes.h.inc"

struct TrainingFlags : PassPipelineOptions<TrainingFlags> {
  ListOption<std::string> losses{*this, "losses"};
  ListOption<std::string> lossOptions{*this, "loss-options"};
  Option<std::string> optimizer{*this, "optimizer"};
  Option<bool> forwardOnly{*this, "forward-only"};
};

} // namespace

std::string TrainingSpec::resolvedOptimizer() const {
  if (!optimizer.empty())
    return optimizer;
  return losses.empty() || forwardOnly ? "none" : "adamw";
}

void addOptionalPass(OpPassManager &passes, std::unique_ptr<Pass> pass,
                     const std::vector<std::string> &disabled) {
  if (!llvm::is_contained(disabled, pass->getArgument()))
    passes.addPass(std::move(pass));
}

void buildTrainingPipeline(OpPassManager &passes, const TrainingSpec &spec) {
  auto addOptional = [&](std::unique_ptr<Pass> pass) {
    addOptionalPass(passes, std::move(pass), spec.disabledPasses);
  };
  passes.addPass(createSimplify());
  passes.addPass(createStabilizeLogs());
  addOptional(createRecomposeNorms());
  addOptional(createRecomposeActivations());
  addOptional(createRecomposeEmbeddings({spec.sparseEmbeddings}));
  passes.addPass(createAddLoss({llvm::to_vector(spec.losses), llvm::to_vector(spec.lossOptions)}));
  passes.addPass(createSplitModes({spec.forwardOnly}));
  passes.addPass(createSimplify());
  // These depend on the mode: on whether dropout is on, and on whether the logits are an output.
  addOptional(createRecomposeAttention());
  addOptional(createFuseOutputLoss());
  passes.addPass(createSimplify());
  addOptional(createFindPrefix());
  passes.addPass(createAddLossEntry());
  addOptional(createPackRows());
  passes.addPass(createOutlinePrefix());
  passes.addPass(createSimplify());
  addOptional(createFuseScaledSum());
  spec.addOwnPasses(Hook::BeforeAutodiff, passes);
  if (spec.bfloat16)
    passes.addPass(createNarrowActivations());
  passes.addPass(createAutodiff());
  passes.addPass(createAddOptimizer({spec.resolvedOptimizer()}));
  passes.addPass(createAccumulate());
  passes.addPass(createSimplify());
  passes.addPass(createSplit());
}

void buildDecompositionPipeline(OpPassManager &passes) {
  passes.addPass(createDecompose());
  passes.addPass(createSimplify());
}

void registerPassesAndPipelines(const std::function<TrainingSpec()> &baseSpec) {
  registerGraphPasses();
  PassPipelineRegistration<TrainingFlags>(
      "graph-training-pipeline", "Turns @model into the entries of a program",
      [baseSpec](OpPassManager &passes, const TrainingFlags &flags) {
        TrainingSpec spec = baseSpec();
        spec.losses.assign(flags.losses.begin(), flags.losses.end());
        spec.lossOptions.assign(flags.lossOptions.begin(), flags.lossOptions.end());
        spec.optimizer = flags.optimizer;
        spec.forwardOnly = flags.forwardOnly;
        buildTrainingPipeline(passes, spec);
      });
  PassPipelineRegistration<>("graph-decomposition-pipeline", "Leaves only primitives",
                             buildDecompositionPipeline);
}

} // namespace gradc::graph
