#include "codegen/cuda/Pauses.h"

#include "dialects/plan/Slots.h"

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

bool contains(Operation &step, function_ref<bool(Operation *)> matches) {
  return step.walk([&](Operation *op) { return WalkResult(failure(matches(op))); })
      .wasInterrupted();
}

bool touchesResults(Operation *op) {
  return isa<plan::CheckOp, plan::HostOp>(op) || llvm::any_of(op->getOperands(), [](Value address) {
           auto slot = address.getDefiningOp<plan::SlotOp>();
           return slot && slot.getSlot() == graph::Slot::Result;
         });
}

} // namespace

Pauses::Pauses(ModuleOp plan) {
  SymbolTable kernels(plan);
  auto accumulates = [&](Operation *op) {
    auto launch = dyn_cast<plan::LaunchOp>(op);
    auto product =
        launch
            ? plan::wholeOpOf<plan::ProductOp>(kernels.lookup<plan::KernelOp>(launch.getKernel()))
            : nullptr;
    return product && product.getAccumulates();
  };
  plan.walk([&](plan::PartitionOp partition) {
    Operation *afterResults = nullptr;
    bool unconfirmed = false;
    for (Operation &step : *partition.getBody()) {
      if (isa<plan::OffsetOp>(step))
        continue;
      if (contains(step, touchesResults))
        afterResults = nullptr;
      else if (!afterResults)
        afterResults = &step;
      if (contains(step, accumulates) && std::exchange(unconfirmed, false))
        confirms.insert(&step);
      unconfirmed |= contains(step, llvm::IsaPred<plan::CheckOp>);
    }
    if (afterResults)
      reports.insert(afterResults);
  });
}

} // namespace gradc::codegen::cuda
