#include "dialects/plan/Ops.h"
#include "dialects/plan/Slots.h"
#include "passes/plan/Passes.h"

using namespace mlir;

namespace gradc::plan {

#define GEN_PASS_DEF_GATHERUPDATES
#include "passes/plan/Passes.h.inc"

namespace {

/// The memory that some steps touch.
struct Touched {
  void add(Operation *step, const SymbolTable &kernels) {
    step->walk([&](Operation *op) {
      auto launch = dyn_cast<LaunchOp>(op);
      auto kernel = launch ? kernels.lookup<KernelOp>(launch.getKernel()) : KernelOp();
      for (auto [i, address] : llvm::enumerate(op->getOperands())) {
        if (isa<OffsetOp>(op))
          continue;
        bool writes = !kernel || isWritten(kernel.getRegion().getArgument(i));
        (writes ? written : read).insert(memoryBehind(address));
      }
    });
  }

  bool conflictsWith(const Touched &other) const {
    return llvm::any_of(other.read, [&](Operation *memory) { return written.contains(memory); }) ||
           llvm::any_of(other.written, [&](Operation *memory) {
             return written.contains(memory) || read.contains(memory);
           });
  }

  int64_t temporaryBytes() const {
    int64_t bytes = 0;
    for (Operation *memory : read)
      if (auto alloc = dyn_cast<AllocOp>(memory))
        bytes += static_cast<int64_t>(alloc.getBytes());
    return bytes;
  }

  DenseSet<Operation *> read, written;
};

struct GatherUpdates : impl::GatherUpdatesBase<GatherUpdates> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable kernels(getOperation());
    getOperation().walk([&](PartitionOp partition) { gather(*partition.getBody(), kernels); });
  }

  void gather(Block &steps, const SymbolTable &kernels) {
    SmallVector<Operation *> waiting;
    Touched held;
    auto runBefore = [&](Block::iterator place) {
      for (Operation *update : std::exchange(waiting, {}))
        update->moveBefore(&steps, place);
      held = Touched();
    };
    for (Operation &step : steps) {
      Touched own;
      own.add(&step, kernels);
      if (held.conflictsWith(own) || held.temporaryBytes() > heldBytes)
        runBefore(step.getIterator());
      auto launch = dyn_cast<LaunchOp>(step);
      if (launch &&
          kernels.lookup<KernelOp>(launch.getKernel()).getKind() == KernelKind::Elementwise &&
          llvm::all_of(own.written, persists)) {
        waiting.push_back(&step);
        held.add(&step, kernels);
      }
    }
    runBefore(steps.end());
  }

  static bool persists(Operation *memory) {
    auto slot = dyn_cast<SlotOp>(memory);
    return slot && plan::persists(slot.getSlot());
  }
};

} // namespace
} // namespace gradc::plan
