#include "passes/plan/recompute/Eviction.h"

#include <cmath>

using namespace mlir;

namespace gradc::plan {
namespace {

/// Bounds the size of the code, and how much slower a step may get.
constexpr size_t mostRunsForEachStep = 8;
/// Bounds the recursion.
constexpr int maxChain = 2000;
/// A buffer below this part of the memory is not worth a repeat.
constexpr int64_t smallPart = 512;

class Simulation {
public:
  Simulation(const Replay &replay, int64_t capacity)
      : replay(replay), buffers(replay.timeline.buffers), steps(replay.timeline.steps),
        capacity(capacity), states(buffers.size()) {
    for (size_t buffer = 0; buffer < buffers.size(); ++buffer)
      if (replay.canRecompute(buffer))
        inOrder.push_back(buffer);
    llvm::stable_sort(inOrder, [&](size_t a, size_t b) { return madeAt(a) < madeAt(b); });
  }

  std::optional<DeepSchedule> play() {
    for (; now < steps.size() && !isTooLong(); ++now) {
      const Timeline::Indices &own = steps[now].buffers;
      Timeline::Indices earlier = llvm::filter_to_vector<4>(
          own, [&](size_t buffer) { return buffers[buffer].users.front() < now; });
      // A host call's partition has no kernels.
      providing(earlier, isa<HostOp>(steps[now].op) ? maxChain : 0, [&] { run(now, false); });
      for (size_t buffer : own)
        if (buffers[buffer].users.back() == now && !replay.canRecompute(buffer))
          evict(buffer);
    }
    return isTooLong() ? std::nullopt : std::optional(schedule);
  }

private:
  struct State {
    bool isHeld = false;
    int pins = 0;
    size_t lastRun = 0;
  };

  bool isTooLong() const { return schedule.runs.size() > mostRunsForEachStep * steps.size(); }
  size_t madeAt(size_t buffer) const { return buffers[buffer].users.front(); }

  double workFor(size_t buffer) const {
    double work = 0;
    for (size_t step : replay.producerFor(buffer).steps)
      work += steps[step].work;
    return work;
  }

  void evict(size_t buffer) {
    if (std::exchange(states[buffer].isHeld, false))
      held -= buffers[buffer].bytes;
  }

  /// The earliest comes first: the others are often computed from it.
  void providing(Timeline::Indices needed, int depth, function_ref<void()> use) {
    llvm::sort(needed, [&](size_t a, size_t b) { return madeAt(a) < madeAt(b); });
    for (size_t buffer : needed) {
      const Replay::Producer &producer = replay.producerFor(buffer);
      // Otherwise the last copy lives on, which placing the buffers will show.
      if (!states[buffer].isHeld && replay.canRecompute(buffer) && now <= producer.until &&
          depth < maxChain && !isTooLong())
        providing(producer.sources, depth + 1, [&] { repeat(producer); });
      ++states[buffer].pins;
    }
    use();
    for (size_t buffer : needed)
      --states[buffer].pins;
  }

  void repeat(const Replay::Producer &producer) {
    auto pin = [&](int change) {
      for (size_t step : producer.steps)
        for (size_t buffer : steps[step].buffers)
          states[buffer].pins += change;
    };
    pin(1);
    for (size_t step : producer.steps)
      run(step, true);
    pin(-1);
  }

  void run(size_t index, bool isRepeat) {
    const Timeline::Step &step = steps[index];
    for (size_t buffer : step.buffers) {
      states[buffer].lastRun = schedule.runs.size() + 1;
      if (!std::exchange(states[buffer].isHeld, true))
        held += buffers[buffer].bytes;
    }
    schedule.runs.push_back({index, isRepeat});
    while (held + step.ownBytes > capacity && evictCheapest()) {
    }
    schedule.peak = std::max(schedule.peak, held + step.ownBytes);
  }

  /// For each buffer, the work of the longest chain of missing buffers that giving it up would
  /// join.
  std::vector<double> chains() const {
    std::vector<double> before(buffers.size());
    std::vector<double> after(buffers.size());
    for (size_t buffer : inOrder) {
      for (size_t source : replay.sourcesOf(buffer))
        if (!states[source].isHeld)
          before[buffer] = std::max(before[buffer], before[source]);
      before[buffer] += workFor(buffer);
    }
    for (size_t buffer : llvm::reverse(inOrder)) {
      bool isWanted = buffers[buffer].users.back() >= now || after[buffer] > 0;
      if (!states[buffer].isHeld && madeAt(buffer) <= now && isWanted)
        for (size_t source : replay.sourcesOf(buffer))
          after[source] = std::max(after[source], after[buffer] + workFor(buffer));
      before[buffer] = isWanted ? before[buffer] + after[buffer] : 0;
    }
    return before;
  }

  bool evictCheapest() {
    std::vector<double> work = chains();
    std::optional<size_t> cheapest;
    std::pair<double, size_t> least(INFINITY, 0);
    for (size_t buffer : inOrder) {
      const State &state = states[buffer];
      const Timeline::Buffer &own = buffers[buffer];
      const Replay::Producer &producer = replay.producerFor(buffer);
      if (!state.isHeld || state.pins > 0 || state.lastRun == schedule.runs.size() ||
          producer.steps.back() >= now ||
          (work[buffer] > 0 &&
           (own.bytes < capacity / smallPart || own.users.back() > producer.until)))
        continue;
      const size_t *next = llvm::lower_bound(own.users, now);
      double wait = static_cast<double>((next == own.users.end() ? steps.size() : *next) - now + 1);
      std::pair price(work[buffer] / (static_cast<double>(own.bytes) * wait), state.lastRun);
      if (price < least)
        std::tie(cheapest, least) = std::pair(buffer, price);
    }
    if (cheapest)
      evict(*cheapest);
    return cheapest.has_value();
  }

  const Replay &replay;
  ArrayRef<Timeline::Buffer> buffers;
  ArrayRef<Timeline::Step> steps;
  int64_t capacity, held = 0;
  std::vector<State> states;
  /// Those that can be computed again, each after its sources.
  std::vector<size_t> inOrder;
  size_t now = 0;
  DeepSchedule schedule;
};

} // namespace

std::optional<DeepSchedule> scheduleWithin(const Replay &replay, int64_t bytes) {
  return Simulation(replay, bytes).play();
}

} // namespace gradc::plan
