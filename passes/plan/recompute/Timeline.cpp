#include "passes/plan/recompute/Timeline.h"

#include <llvm/ADT/MapVector.h>

using namespace mlir;

namespace gradc::plan {
namespace {

/// About how many multiplications and additions a core does while it moves one byte.
constexpr double productsPerByte = 4;

struct KernelFacts {
  SmallVector<bool> writes;
  double work = 0;
};

KernelFacts factsOf(KernelOp kernel) {
  KernelFacts facts;
  auto points = static_cast<double>(graph::maxElements(loopsOf(kernel)));
  facts.work = points;
  for (BlockArgument memref : kernel.getRegion().getArguments()) {
    facts.writes.push_back(isWritten(memref));
    auto elements = static_cast<double>(graph::maxElements(viewOf(memref).getExtents()));
    facts.work += productsPerByte * std::min(elements, points) *
                  static_cast<double>(graph::byteWidth(graph::elementOf(memref)));
  }
  return facts;
}

/// How often `inner` runs each time that `step` does.
double repetitions(Operation *inner, Operation *step) {
  double count = 1;
  while (inner != step) {
    inner = inner->getParentOp();
    if (auto tiles = dyn_cast<TilesOp>(inner))
      count *= static_cast<double>(graph::maxElements(tiles.getCounts()));
    if (auto loop = dyn_cast<LoopOp>(inner))
      count *= static_cast<double>(graph::maxElements(loop.getTripCount()));
  }
  return count;
}

struct Accesses {
  void add(size_t step, bool writes) {
    if (users.empty() || users.back() != step)
      users.push_back(step);
    if (writes && (writers.empty() || writers.back() != step))
      writers.push_back(step);
  }

  Timeline::Indices users, writers;
};

/// Buffers of one step may share memory, as the plan has them.
int64_t bytesCoveredBy(MutableArrayRef<AllocOp> allocs) {
  llvm::sort(allocs, [](AllocOp a, AllocOp b) { return a.getOffset() < b.getOffset(); });
  uint64_t covered = 0;
  uint64_t end = 0;
  for (AllocOp op : allocs) {
    uint64_t start = std::max(end, *op.getOffset());
    end = std::max(end, *op.getOffset() + op.getBytes());
    covered += end - start;
  }
  return static_cast<int64_t>(covered);
}

void limitRepetition(SlotOp slot, const Accesses &accesses, MutableArrayRef<Timeline::Step> steps,
                     ArrayRef<size_t> partitionEnds) {
  for (size_t writer : accesses.writers)
    steps[writer].isPure = false;
  for (size_t reader : accesses.users) {
    size_t &until = steps[reader].repeatableUntil;
    if (const size_t *next = llvm::lower_bound(accesses.writers, reader);
        next != accesses.writers.end())
      until = std::min(until, *next);
    // Between partitions the caller may take away or change all but the parameters.
    if (slot.getSlot() != graph::Slot::Parameter)
      until = std::min(until, partitionEnds[steps[reader].partition]);
  }
}

} // namespace

SmallVector<Operation *> stepsOf(EntryOp entry) {
  SmallVector<Operation *> steps;
  for (PartitionOp partition : entry.getOps<PartitionOp>())
    for (Operation &op : *partition.getBody())
      if (!isa<OffsetOp, ForeseeOp, FetchOp, ReleaseOp>(op))
        steps.push_back(&op);
  return steps;
}

Timeline::Timeline(EntryOp entry, const SymbolTable &kernels) {
  DenseMap<StringRef, KernelFacts> facts;
  DenseMap<Operation *, Accesses> accesses;
  SmallVector<size_t> partitionEnds;
  for (Operation *op : stepsOf(entry)) {
    size_t index = steps.size();
    if (steps.empty() || steps.back().op->getBlock() != op->getBlock())
      partitionEnds.emplace_back();
    partitionEnds.back() = index;
    Step &step = steps.emplace_back(Step{op, partitionEnds.size() - 1});
    op->walk([&](Operation *inner) {
      step.isPure &= !isa<CheckOp, HostOp>(inner) && !isa<BindOp>(op);
      const KernelFacts *kernel = nullptr;
      if (auto launch = dyn_cast<LaunchOp>(inner)) {
        if (!facts.contains(launch.getKernel()))
          facts[launch.getKernel()] = factsOf(kernels.lookup<KernelOp>(launch.getKernel()));
        kernel = &facts[launch.getKernel()];
        step.work += kernel->work * repetitions(inner, op);
      }
      if (!isa<OffsetOp>(inner))
        for (auto [i, address] : llvm::enumerate(inner->getOperands()))
          accesses[memoryBehind(address)].add(index,
                                              kernel ? kernel->writes[i] : isa<HostOp>(inner));
    });
  }

  for (SlotOp slot : entry.getOps<SlotOp>())
    limitRepetition(slot, accesses[slot], steps, partitionEnds);
  std::vector<SmallVector<AllocOp, 1>> own(steps.size());
  for (auto [index, op] : llvm::enumerate(entry.getOps<AllocOp>())) {
    const auto &[users, writers] = accesses[op];
    if (users.size() == 1 && op.getArena() != Arena::Worker)
      own[users.front()].push_back(op);
    if (users.size() <= 1)
      continue;
    for (size_t user : users)
      steps[user].buffers.push_back(buffers.size());
    buffers.push_back({index, static_cast<int64_t>(op.getBytes()), users, writers});
  }
  for (auto [step, allocs] : llvm::zip_equal(steps, own))
    step.ownBytes = bytesCoveredBy(allocs);
}

std::vector<int64_t> Timeline::bytesInUse() const {
  std::vector<int64_t> bytes(steps.size() + 1);
  for (const Buffer &buffer : buffers) {
    bytes[buffer.users.front()] += buffer.bytes;
    bytes[buffer.users.back() + 1] -= buffer.bytes;
  }
  bytes.pop_back();
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  for (auto [total, step] : llvm::zip_equal(bytes, steps))
    total += step.ownBytes;
  return bytes;
}

size_t Timeline::turningPoint() const {
  auto backward = llvm::find_if(steps, [](const Step &step) {
    return cast<PartitionOp>(step.op->getParentOp()).getBackward();
  });
  if (backward != steps.begin() && backward != steps.end())
    return backward - steps.begin() - 1;
  // Nothing marks it within one partition, but it is where the most memory waits the longest.
  std::vector<double> waiting(steps.size() + 1);
  for (const Buffer &buffer : buffers) {
    for (auto [from, to] : llvm::zip(buffer.users, llvm::drop_begin(buffer.users))) {
      double weight = static_cast<double>(buffer.bytes) * static_cast<double>(to - from);
      waiting[from] += weight;
      waiting[to] -= weight;
    }
  }
  std::partial_sum(waiting.begin(), waiting.end(), waiting.begin());
  return llvm::max_element(waiting) - waiting.begin();
}

} // namespace gradc::plan
