#include "passes/plan/weights/Fetching.h"

#include "dialects/graph/TargetFacts.h"
#include "passes/plan/Passes.h"

#include <llvm/ADT/SetVector.h>

#include <deque>

using namespace mlir;

namespace gradc::plan {

#define GEN_PASS_DEF_FETCHWEIGHTS
#include "passes/plan/Passes.h.inc"

namespace {

/// The largest page that systems have by default. A range may share one at each end.
constexpr int64_t pageBytes = int64_t{64} << 10;
/// What keeps a disk busy while a layer or two run.
constexpr int64_t bytesAhead = int64_t{32} << 20;

bool isFixed(Value address) {
  auto offset = address.getDefiningOp<OffsetOp>();
  return !offset ||
         (!offset.getIndex() && offset.getBytes()[0].isStatic() && isFixed(offset.getBase()));
}

/// From its first byte to its last. Nothing where it may run backwards.
std::optional<Dim> spanOf(Value memref) {
  ViewAttr view = viewOf(memref);
  Dim elements = 1;
  for (auto [extent, stride] : llvm::zip(view.getExtents(), view.getStrides())) {
    if (stride.lower() < 0)
      return std::nullopt;
    elements += (extent - 1) * stride;
  }
  return elements * graph::byteWidth(graph::elementOf(memref));
}

} // namespace

Fetching::Fetching(ModuleOp module)
    : kernels(module), pieceBytes(graph::targetOf(module).pieceBytes) {
  for (graph::DeclareOp parameter : declarationsOf(module, graph::Slot::Parameter))
    if (parameter->hasAttr(mappedMark))
      mapped[parameter.getNameAttr()] = graph::maxBytes(parameter.getType());
}

int64_t Fetching::bytesBehind(Value address) const {
  auto slot = dyn_cast_or_null<SlotOp>(memoryBehind(address));
  return slot && slot.getSlot() == graph::Slot::Parameter ? mapped.lookup(slot.getNameAttr()) : 0;
}

Fetching::Ranges Fetching::wholeWeightsOf(Operation *step) const {
  llvm::SmallSetVector<Value, 4> slots;
  step->walk([&](Operation *op) {
    for (Value address : op->getOperands())
      if (bytesBehind(address) != 0)
        slots.insert(memoryBehind(address)->getResult(0));
  });
  return llvm::map_to_vector<4>(
      slots, [&](Value slot) { return Range{slot, bytesBehind(slot), bytesBehind(slot)}; });
}

Fetching::Ranges Fetching::rangesOf(LaunchOp launch) const {
  Ranges ranges;
  auto kernel = kernels.lookup<KernelOp>(launch.getKernel());
  for (auto [address, memref] : llvm::zip(launch.getBuffers(), kernel.getBody()->getArguments())) {
    int64_t whole = bytesBehind(address);
    if (whole == 0)
      continue;
    std::optional<Dim> span = spanOf(memref);
    if (!span)
      return wholeWeightsOf(launch);
    ranges.push_back({address, *span, std::min(span->upper(), whole)});
  }
  return ranges;
}

bool Fetching::fetchesInside(Operation *step) const {
  if (step->getNumRegions() == 0)
    return false;
  int64_t bytes = 0;
  for (const Range &weight : wholeWeightsOf(step))
    bytes += weight.mostBytes;
  // Parallel tiles that all read the same gain nothing from running in turn.
  auto tiles = dyn_cast<TilesOp>(step);
  bool readsParts = false;
  step->walk([&](OffsetOp offset) { readsParts |= bytesBehind(offset) != 0 && !isFixed(offset); });
  return bytes > pieceBytes / 2 && (readsParts || !tiles || !tiles.getParallel());
}

void Fetching::forEachStep(Operation *parent,
                           function_ref<void(Operation *, const Ranges &)> visit) const {
  for (Region &region : parent->getRegions()) {
    for (Operation &step : region.front()) {
      auto launch = dyn_cast<LaunchOp>(step);
      if (isa<PartitionOp>(step) || fetchesInside(&step))
        forEachStep(&step, visit);
      else if (Ranges ranges = launch ? rangesOf(launch) : wholeWeightsOf(&step);
               !ranges.empty() && !isa<OffsetOp>(step))
        visit(&step, ranges);
    }
  }
}

void Fetching::serializeTiles(EntryOp entry) const {
  entry.walk([&](TilesOp tiles) {
    if (fetchesInside(tiles))
      tiles.setParallel(false);
  });
}

int64_t Fetching::residentBytes(EntryOp entry) const {
  int64_t most = 0;
  forEachStep(entry, [&](Operation *, const Ranges &ranges) {
    int64_t bytes = 0;
    for (const Range &range : ranges)
      bytes += range.mostBytes + (2 * pageBytes);
    most = std::max(most, bytes);
  });
  return most;
}

void Fetching::addSteps(EntryOp entry) const {
  std::vector<std::pair<Operation *, Ranges>> steps;
  forEachStep(entry,
              [&](Operation *step, const Ranges &ranges) { steps.emplace_back(step, ranges); });

  // Places count the bytes that have been read since the entry began.
  struct Wish {
    Value weight;
    int64_t place;
  };
  std::deque<Wish> wishes;
  DenseMap<Value, int64_t> lastRead;
  std::vector<int64_t> places = {0};
  for (const auto &[step, ranges] : steps) {
    int64_t place = places.back();
    for (const Range &range : ranges) {
      Value weight = memoryBehind(range.start)->getResult(0);
      auto [last, isNew] = lastRead.try_emplace(weight, place);
      if (isFixed(range.start) && range.mostBytes * 2 > bytesBehind(weight) &&
          (isNew || place - std::exchange(last->second, place) > bytesAhead))
        wishes.push_back({weight, places.back()});
      place += range.mostBytes;
    }
    places.push_back(place);
  }

  for (auto [place, both] : llvm::zip(places, steps)) {
    const auto &[step, ranges] = both;
    ImplicitLocOpBuilder b(step->getLoc(), step);
    bool isRepeated = !isa<PartitionOp>(step->getParentOp());
    for (; !isRepeated && !wishes.empty() && wishes.front().place <= place + bytesAhead;
         wishes.pop_front())
      ForeseeOp::create(b, wishes.front().weight,
                        ShapeRef(Dim(bytesBehind(wishes.front().weight))));
    for (const Range &range : ranges) {
      // A loop goes through a weight in order.
      if (!isFixed(range.start) && range.mostBytes > pageBytes)
        ForeseeOp::create(b, range.start, ShapeRef(range.bytes * 2));
      FetchOp::create(b, range.start, ShapeRef(range.bytes));
    }
    b.setInsertionPointAfter(step);
    for (const Range &range : ranges)
      ReleaseOp::create(b, range.start, ShapeRef(range.bytes));
  }
}

namespace {

struct FetchWeights : impl::FetchWeightsBase<FetchWeights> {
  void runOnOperation() override {
    Fetching fetching(getOperation());
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      fetching.serializeTiles(entry);
      fetching.addSteps(entry);
    }
  }
};

} // namespace
} // namespace gradc::plan
