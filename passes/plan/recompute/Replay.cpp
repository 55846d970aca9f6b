#include "passes/plan/recompute/Replay.h"

#include <llvm/ADT/IntEqClasses.h>

#include <cmath>

using namespace mlir;

namespace gradc::plan {
namespace {

/// A longer chain of repeats ends at a buffer that is kept, which bounds the recursion.
constexpr int maxChain = 1000;

/// The 32-norm.
double softMaximum(ArrayRef<int64_t> values, int64_t largest) {
  constexpr int squarings = 5;
  double unit = 1 / std::max(static_cast<double>(largest), 1.0);
  double sum = 0;
  for (int64_t value : values) {
    double power = static_cast<double>(value) * unit;
    for (int i = 0; i < squarings; ++i)
      power *= power;
    sum += power;
  }
  return std::pow(sum, 1.0 / (1 << squarings)) / unit;
}

} // namespace

Replay::Replay(const Timeline &timeline) : timeline(timeline), turn(timeline.turningPoint()) {
  findProducers();
  for (size_t producer = 0; producer < producers.size(); ++producer)
    findSources(producer);
}

void Replay::findProducers() {
  // The last one has no step, and stands for a buffer that nothing writes.
  auto none = static_cast<unsigned>(timeline.steps.size());
  llvm::IntEqClasses together(none + 1);
  for (const Timeline::Buffer &buffer : timeline.buffers)
    for (size_t writer : buffer.writers)
      together.join(buffer.writers.front(), writer);
  together.compress();
  producers.resize(together.getNumClasses());
  for (unsigned step = 0; step < none; ++step)
    producers[together[step]].steps.push_back(step);
  for (const Timeline::Buffer &buffer : timeline.buffers)
    producerOf.push_back(together[buffer.writers.empty() ? none : buffer.writers.front()]);
}

void Replay::findSources(size_t index) {
  Producer &producer = producers[index];
  if (producer.steps.empty() || producer.steps.back() > turn)
    return;
  size_t until = SIZE_MAX;
  for (size_t step : producer.steps) {
    until = timeline.steps[step].isPure ? std::min(until, timeline.steps[step].repeatableUntil) : 0;
    for (size_t buffer : timeline.steps[step].buffers) {
      if (producerOf[buffer] == index)
        continue;
      // It must have read the final contents, or a repeat would read others.
      if (const Producer &source = producers[producerOf[buffer]];
          !source.steps.empty() && source.steps.back() > step)
        return;
      producer.sources.push_back(buffer);
    }
  }
  producer.until = until;
}

std::vector<Replay::Run> Replay::schedule(const Kept &kept) const {
  std::vector<Run> runs;
  runs.reserve(timeline.steps.size() + turn + 1);
  std::vector<bool> isRepeated(producers.size());
  auto provide = [&](auto &self, size_t buffer, size_t before, int depth) -> void {
    const Producer &producer = producers[producerOf[buffer]];
    if (kept[buffer] || isRepeated[producerOf[buffer]] || before > producer.until ||
        depth > maxChain)
      return;
    isRepeated[producerOf[buffer]] = true;
    for (size_t source : producer.sources)
      self(self, source, before, depth + 1);
    for (size_t step : producer.steps)
      runs.push_back({step, true});
  };
  for (auto [index, step] : llvm::enumerate(timeline.steps)) {
    // A host call's partition has no kernels.
    if (index > turn && !isa<HostOp>(step.op))
      for (size_t buffer : step.buffers)
        provide(provide, buffer, index, 0);
    runs.push_back({index, false});
  }
  return runs;
}

Replay::Cost Replay::cost(const Kept &kept) const {
  std::vector<Run> runs = schedule(kept);
  std::vector<size_t> partitions(runs.size());
  for (size_t time = runs.size(); time-- > 0;)
    partitions[time] =
        runs[time].isRepeat ? partitions[time + 1] : timeline.steps[runs[time].step].partition;

  struct Life {
    size_t first = SIZE_MAX, last = 0;
    bool isCopy = false;
  };
  std::vector<Life> lives(timeline.buffers.size());
  std::vector<int64_t> changes(runs.size() + 1);
  auto close = [&](size_t buffer) {
    const Life &life = lives[buffer];
    // What crosses partitions has an arena of its own, whose gaps nothing else can use.
    bool isSaved = partitions[life.first] != partitions[life.last];
    changes[isSaved ? 0 : life.first] += timeline.buffers[buffer].bytes;
    changes[isSaved ? runs.size() : life.last + 1] -= timeline.buffers[buffer].bytes;
  };
  Cost cost;
  for (auto [time, run] : llvm::enumerate(runs)) {
    const Timeline::Step &step = timeline.steps[run.step];
    cost.work += run.isRepeat ? step.work : 0;
    for (size_t buffer : step.buffers) {
      Life &life = lives[buffer];
      if (run.isRepeat && !life.isCopy &&
          llvm::is_contained(timeline.buffers[buffer].writers, run.step)) {
        close(buffer);
        life = {.isCopy = true};
      }
      life.first = std::min(life.first, time);
      life.last = time;
    }
  }
  for (size_t buffer = 0; buffer < lives.size(); ++buffer)
    close(buffer);

  // Repeats count with the step that they are for, so that more of them is no more pressure.
  std::vector<int64_t> peaks(timeline.steps.size());
  int64_t live = 0;
  size_t next = 0;
  for (auto [run, change] : llvm::zip(runs, changes)) {
    live += change;
    peaks[next] = std::max(peaks[next], live + timeline.steps[run.step].ownBytes);
    cost.peak = std::max(cost.peak, peaks[next]);
    next += run.isRepeat ? 0 : 1;
  }
  cost.pressure = softMaximum(peaks, cost.peak);
  return cost;
}

} // namespace gradc::plan
