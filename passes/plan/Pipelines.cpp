#include "passes/plan/Pipelines.h"

#include "passes/graph/Pipelines.h"
#include "passes/plan/Passes.h"

#include <mlir/Pass/PassManager.h>
#include <mlir/Transforms/Passes.h>

using namespace mlir;

namespace gradc::plan {

void buildKernelPipeline(OpPassManager &passes, const KernelSpec &spec) {
  auto addOptional = [&](std::unique_ptr<Pass> pass) {
    graph::addOptionalPass(passes, std::move(pass), spec.disabledPasses);
  };
  addOptional(createLowerEmbeddings());
  spec.addOwnPasses(Hook::Composites, passes);
  addOptional(createTileAttention());
  addOptional(createTileOutputLoss({spec.keepLogits}));
  graph::buildDecompositionPipeline(passes);
  spec.addOwnPasses(Hook::Primitives, passes);
  passes.addPass(createChooseLayouts());
  spec.addOwnPasses(Hook::Convolutions, passes);
  passes.addPass(createLowerConvolutions());
  passes.addPass(createCSEPass());
  spec.addOwnPasses(Hook::Contractions, passes);
  passes.addPass(createWidenWeights());
  passes.addPass(createLookUpRows());
  if (spec.bfloat16)
    passes.addPass(createNarrowProducts());
  spec.addOwnPasses(Hook::Products, passes);
  passes.addPass(createFuse());
  spec.addOwnPasses(Hook::Kernels, passes);
}

} // namespace gradc::plan
