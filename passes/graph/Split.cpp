#include "dialects/graph/ComputedExtents.h"
#include "passes/graph/Passes.h"

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_SPLIT
#include "passes/graph/Passes.h.inc"

namespace {

/// Where an op runs. Places that compare lower come first.
struct Place {
  /// How many cuts come before it.
  int64_t segment;
  /// Counts down from 0 at the segment's end. Host calls are at the odd ones.
  int64_t stage;

  auto operator<=>(const Place &) const = default;
};

template <typename... Ops>
bool holds(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        return isa<Ops...>(inner) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

/// The latest place of each op.
DenseMap<Operation *, Place> placeOps(Block &body) {
  DenseMap<Operation *, Place> places;
  auto segment = static_cast<int64_t>(llvm::range_size(body.getOps<CutOp>()));
  int64_t lastOfPhase = segment;
  Place firstComputed{segment, 0};
  llvm::StringMap<Operation *> bindings;
  for (BindOp binding : body.getOps<BindOp>())
    bindings[binding.symbol().name] = binding;
  for (Operation &op : llvm::reverse(body)) {
    if (auto cut = dyn_cast<CutOp>(op)) {
      --segment;
      if (cut.isYieldPoint())
        lastOfPhase = segment;
    }
    // Bad input is reported by the first run that could, and nothing crosses the yield point.
    Place own{holds<CheckOp, CutOp>(&op) ? segment : lastOfPhase, 0};
    if (op.hasAttr(guardMark))
      own = std::min(own, firstComputed);
    Place &entry = places.try_emplace(&op, own).first->second;
    entry = std::min(entry, own);
    if (holds<HostOp>(&op) != (entry.stage % 2 != 0))
      --entry.stage;

    Place place = entry;
    auto need = [&](Operation *earlier) {
      Place &needed = places.try_emplace(earlier, place).first->second;
      needed = std::min(needed, place);
    };
    op.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        if (operand.getParentBlock() == &body)
          need(operand.getDefiningOp());
      forEachComputed(inner, [&](const DimAtom &symbol) {
        firstComputed = std::min(firstComputed, place);
        if (Operation *binding = bindings.lookup(symbol.name))
          need(binding);
      });
    });
  }
  return places;
}

void split(EntryOp entry) {
  Block &body = *entry.getBody();
  DenseMap<Operation *, Place> places = placeOps(body);
  auto ops = llvm::to_vector(llvm::make_pointer_range(body));
  auto order = [&](Operation *op) { return std::pair(places.at(op), isa<CutOp>(op)); };
  llvm::stable_sort(ops, [&](Operation *a, Operation *b) { return order(a) < order(b); });

  for (Operation *previous = nullptr; Operation *op : ops) {
    op->moveBefore(&body, body.end());
    if (previous && !isa<CutOp>(previous) && places.at(previous) != places.at(op)) {
      OpBuilder before(op);
      CutOp::create(before, op->getLoc()).setForHost(true);
    }
    previous = op;
  }
}

struct Split : impl::SplitBase<Split> {
  void runOnOperation() override { llvm::for_each(getOperation().getOps<EntryOp>(), split); }
};

} // namespace
} // namespace gradc::graph
