#include "passes/plan/recompute/Recompute.h"

#include "dialects/graph/TargetFacts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/PlanMemory.h"
#include "passes/plan/recompute/Eviction.h"
#include "passes/plan/recompute/Search.h"

using namespace mlir;

namespace gradc::plan {

#define GEN_PASS_DEF_RECOMPUTE
#include "passes/plan/Passes.h.inc"

namespace {

/// Makes a copy of an entry that follows a schedule.
class Rewriter {
public:
  Rewriter(EntryOp original, const Timeline &timeline)
      : cacheLine(graph::targetOf(original).cacheLineBytes), entry(original.clone()),
        steps(stepsOf(*entry)), allocs(entry->getOps<AllocOp>()) {
    for (const Timeline::Buffer &buffer : timeline.buffers)
      shared[allocs[buffer.alloc]] = &buffer;
  }

  OwningOpRef<EntryOp> rewrite(ArrayRef<Replay::Run> runs) {
    size_t next = 0;
    for (auto [index, isRepeat] : runs) {
      if (isRepeat)
        repeat(index, steps[next]);
      else
        useCopies(steps[next++]);
    }
    for (PartitionOp partition : entry->getOps<PartitionOp>())
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*partition.getBody())))
        if (isa<OffsetOp>(op) && op.use_empty())
          op.erase();
    planMemory(*entry, cacheLine);
    return std::move(entry);
  }

private:
  void repeat(size_t index, Operation *before) {
    Operation *step = OpBuilder(before).clone(*steps[index]);
    step->setAttr("repeat", UnitAttr::get(step->getContext()));
    SmallPtrSet<Operation *, 4> seen;
    step->walk([&](Operation *op) {
      for (Value address : op->getOperands()) {
        auto alloc = dyn_cast_or_null<AllocOp>(memoryBehind(address));
        const Timeline::Buffer *buffer = shared.lookup(alloc);
        if (alloc && seen.insert(alloc).second &&
            (!buffer || (!buffer->writers.empty() && buffer->writers.front() == index)))
          copies[alloc] = OpBuilder(alloc).clone(*alloc)->getResult(0);
      }
    });
    useCopies(step);
  }

  void useCopies(Operation *step) {
    OpBuilder before(step);
    step->walk([&](Operation *op) {
      for (OpOperand &use : op->getOpOperands())
        if (Operation *source = use.get().getDefiningOp(); source && !step->isAncestor(source))
          use.set(addressBefore(before, source));
    });
  }

  /// An offset is computed again, since the first may lie in another partition.
  Value addressBefore(OpBuilder &b, Operation *address) {
    auto offset = dyn_cast<OffsetOp>(address);
    if (!offset)
      return copies.lookup_or(address, address->getResult(0));
    Value base = addressBefore(b, offset.getBase().getDefiningOp());
    auto copy = cast<OffsetOp>(b.clone(*offset));
    copy.getBaseMutable().set(base);
    return copy;
  }

  int64_t cacheLine;
  OwningOpRef<EntryOp> entry;
  SmallVector<Operation *> steps;
  SmallVector<AllocOp> allocs;
  DenseMap<Operation *, const Timeline::Buffer *> shared;
  DenseMap<Operation *, Value> copies;
};

class Fitter {
public:
  Fitter(EntryOp entry, const SymbolTable &kernels)
      : entry(entry), timeline(entry, kernels), replay(timeline) {}

  int64_t fit(int64_t budget, bool deep) {
    std::vector<Choice> choices;
    Plan best{.bytes = workspaceOf(entry)};
    descend(replay, [&](const Choice &choice) {
      choices.push_back(choice);
      if (choice.cost.peak <= budget)
        consider(choice, best);
      return best.bytes > budget;
    });
    if (best.bytes <= budget) {
      const Choice &first = choices.back();
      if (Plan cheaper = planOf(relax(replay, first, first.cost.peak + budget - best.bytes));
          cheaper.bytes <= budget)
        best = std::move(cheaper);
    }
    for (const Choice &choice : llvm::reverse(choices))
      if (best.bytes > budget && choice.cost.peak > budget && choice.cost.peak < best.bytes)
        consider(choice, best);
    if (deep && best.bytes > budget)
      deepen(budget, best);

    if (best.entry) {
      entry.getRegion().takeBody(best.entry->getRegion());
      entry->setAttrs((*best.entry)->getAttrDictionary());
    }
    return best.bytes;
  }

private:
  struct Plan {
    OwningOpRef<EntryOp> entry;
    int64_t bytes = 0;
  };

  /// Buffers never pack perfectly, so only placing them tells whether a choice fits.
  Plan planOf(const DeepSchedule &schedule) const {
    Plan plan{Rewriter(entry, timeline).rewrite(schedule.runs)};
    plan.bytes = std::max(workspaceOf(*plan.entry), schedule.peak);
    return plan;
  }
  Plan planOf(const Choice &choice) const {
    return planOf(DeepSchedule{replay.schedule(choice.kept), choice.cost.peak});
  }

  void consider(const auto &choice, Plan &best) const {
    if (Plan plan = planOf(choice); plan.bytes < best.bytes)
      best = std::move(plan);
  }

  /// The sizes that it tries depend on no budget, so the smallest that it reports is always met.
  void deepen(int64_t budget, Plan &best) const {
    std::vector<DeepSchedule> tooLarge;
    for (int64_t bytes = best.bytes; best.bytes > budget;) {
      bytes = bytes / 10 * 9;
      std::optional<DeepSchedule> schedule = scheduleWithin(replay, bytes);
      if (!schedule)
        break;
      bool isLeast = schedule->peak > bytes || bytes == 0;
      if (schedule->peak <= budget)
        consider(*schedule, best);
      else
        tooLarge.push_back(std::move(*schedule));
      if (isLeast)
        break;
    }
    for (const DeepSchedule &schedule : llvm::reverse(tooLarge))
      if (best.bytes > budget && schedule.peak < best.bytes)
        consider(schedule, best);
  }

  EntryOp entry;
  Timeline timeline;
  Replay replay;
};

} // namespace

int64_t workspaceOf(EntryOp entry) {
  return static_cast<int64_t>(*entry.getScratchBytes() + *entry.getSavedBytes());
}

int64_t fitWorkspace(EntryOp entry, const SymbolTable &kernels, int64_t budget, bool deep) {
  bool fits = workspaceOf(entry) <= std::max<int64_t>(budget, 0);
  return fits ? workspaceOf(entry) : Fitter(entry, kernels).fit(budget, deep);
}

bool isTheStep(StringRef entry, const SymbolTable &symbols) {
  if (symbols.lookup("train"))
    return entry.starts_with("train") || entry.starts_with("step");
  return entry == (symbols.lookup("partial") ? "partial" : "infer");
}

namespace {

struct Recompute : impl::RecomputeBase<Recompute> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto needOf = [&](EntryOp entry) {
      return reserved + fitWorkspace(entry, symbols, budget - reserved, deep);
    };
    auto entries = llvm::to_vector(getOperation().getOps<EntryOp>());
    if (!llvm::all_of(entries, [](EntryOp entry) { return entry.getScratchBytes().has_value(); })) {
      emitError(getOperation().getLoc(), "run plan-memory first");
      return signalPassFailure();
    }
    auto others = std::stable_partition(entries.begin(), entries.end(), [&](EntryOp entry) {
      return isTheStep(entry.getSymName(), symbols);
    });
    int64_t needed = reserved;
    for (EntryOp entry : llvm::make_range(entries.begin(), others))
      needed = std::max(needed, needOf(entry));
    if (needed > budget) {
      emitError(getOperation().getLoc())
          << "the step does not fit the workspace budget, whatever is recomputed; the smallest "
             "budget that fits is "
          << needed << " bytes. Smaller dimensions need less";
      return signalPassFailure();
    }
    for (EntryOp entry : llvm::make_range(others, entries.end()))
      if (int64_t bytes = needOf(entry); bytes > budget)
        emitWarning(getOperation().getLoc())
            << "a training step fits the workspace budget, but the entry '" << entry.getSymName()
            << (entry.getSymName() == "partial" ? "', which partial runs use," : "'") << " needs "
            << bytes << " bytes";
  }
};

} // namespace
} // namespace gradc::plan
