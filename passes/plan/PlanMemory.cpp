#include "passes/plan/PlanMemory.h"

#include "dialects/graph/TargetFacts.h"
#include "passes/plan/Passes.h"

using namespace mlir;

namespace gradc::plan {

#define GEN_PASS_DEF_PLANMEMORY
#include "passes/plan/Passes.h.inc"

namespace {

/// The first and last moment at which something is in use.
struct Span {
  int64_t first = INT64_MAX;
  int64_t last = -1;

  void include(const Span &other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
  bool overlaps(const Span &other) const { return first <= other.last && other.first <= last; }
  bool outlasts(int64_t moment) const { return first <= moment && moment < last; }
  bool contains(const Span &other) const { return first <= other.first && other.last <= last; }
};

struct Allocation {
  AllocOp op;
  Span span;
  int64_t bytes;
  /// The first moment at which a run state holds it. Earlier ones lie lower, to keep the states
  /// small.
  int64_t pause = INT64_MAX;
  int64_t offset = 0;
};

using Spans = DenseMap<Operation *, Span>;

void numberOps(Operation *op, int64_t &clock, Spans &spans) {
  int64_t first = clock++;
  for (Region &region : op->getRegions())
    for (Operation &inner : region.front())
      numberOps(&inner, clock, spans);
  spans[op] = {first, clock - 1};
}

void collectUsers(Value buffer, SmallVectorImpl<Operation *> &users) {
  for (Operation *user : buffer.getUsers()) {
    if (auto offset = dyn_cast<OffsetOp>(user))
      collectUsers(offset, users);
    else
      users.push_back(user);
  }
}

Span lifetimeOf(ArrayRef<Operation *> users, const Spans &spans) {
  Span direct;
  for (Operation *user : users) {
    // A branch reads its condition first.
    int64_t start = spans.at(user).first;
    direct.include({start, start});
  }
  // What a loop shares with the code around it has to outlast every iteration.
  Span span = direct;
  for (Operation *user : users)
    for (Operation *loop = user->getParentOp(); !isa<PartitionOp>(loop); loop = loop->getParentOp())
      if (isa<LoopOp, TilesOp>(loop) && !spans.at(loop).contains(direct))
        span.include(spans.at(loop));
  return span;
}

Arena arenaFor(ArrayRef<Operation *> users) {
  if (!llvm::all_equal(llvm::map_range(
          users, [](Operation *user) { return user->getParentOfType<PartitionOp>(); })))
    return Arena::Saved;
  auto tiles = llvm::map_range(users, parallelTilesAround);
  return !users.empty() && *tiles.begin() && llvm::all_equal(tiles) ? Arena::Worker
                                                                    : Arena::Scratch;
}

/// Places the largest first, each in the lowest gap that is free for its whole span. Returns the
/// size of the arena.
int64_t place(std::vector<Allocation> &allocations, Arena arena) {
  llvm::stable_sort(allocations, [](const Allocation &a, const Allocation &b) {
    return std::pair(a.pause, b.bytes) < std::pair(b.pause, a.bytes);
  });
  std::vector<Allocation> byOffset;
  int64_t size = 0;
  for (Allocation &next : allocations) {
    for (const Allocation &other : byOffset) {
      if (other.offset >= next.offset + next.bytes)
        break;
      if (other.span.overlaps(next.span))
        next.offset = std::max(next.offset, other.offset + other.bytes);
    }
    byOffset.insert(
        llvm::partition_point(byOffset,
                              [&](const Allocation &other) { return other.offset <= next.offset; }),
        next);
    next.op.setArena(arena);
    next.op.setOffset(next.offset);
    size = std::max(size, next.offset + next.bytes);
  }
  return size;
}

} // namespace

void planMemory(EntryOp entry, int64_t cacheLine) {
  Spans spans;
  int64_t clock = 0;
  numberOps(entry, clock, spans);

  SmallVector<int64_t> pauses;
  for (PartitionOp partition : entry.getOps<PartitionOp>()) {
    auto next = dyn_cast_or_null<PartitionOp>(partition->getNextNode());
    if (partition.getCut() || (next && next.getBackward() != partition.getBackward()))
      pauses.push_back(spans.at(partition).last);
  }

  std::map<Arena, std::vector<Allocation>> arenas;
  for (AllocOp op : entry.getOps<AllocOp>()) {
    SmallVector<Operation *> users;
    collectUsers(op, users);
    auto bytes =
        static_cast<int64_t>(llvm::alignTo(std::max<uint64_t>(op.getBytes(), 1), cacheLine));
    Span span = lifetimeOf(users, spans);
    const int64_t *pause =
        llvm::find_if(pauses, [&](int64_t moment) { return span.outlasts(moment); });
    arenas[arenaFor(users)].push_back(
        {op, span, bytes, pause == pauses.end() ? INT64_MAX : *pause});
  }
  if (arenas.contains(Arena::Worker))
    entry.setWorkerBytes(place(arenas[Arena::Worker], Arena::Worker));
  entry.setScratchBytes(place(arenas[Arena::Scratch], Arena::Scratch));
  entry.setSavedBytes(place(arenas[Arena::Saved], Arena::Saved));
  for (PartitionOp partition : entry.getOps<PartitionOp>()) {
    int64_t end = 0;
    for (const Allocation &saved : arenas[Arena::Saved])
      if (saved.span.outlasts(spans.at(partition).last))
        end = std::max(end, saved.offset + saved.bytes);
    if (end > 0)
      partition.setSavedBytes(end);
  }
}

namespace {

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    for (EntryOp entry : getOperation().getOps<EntryOp>())
      planMemory(entry, graph::targetOf(entry).cacheLineBytes);
  }
};

} // namespace
} // namespace gradc::plan
