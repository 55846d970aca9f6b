// What a step does, and what it holds, if the forward pass keeps only some of its buffers.
#pragma once

#include "passes/plan/recompute/Timeline.h"

namespace gradc::plan {

/// For each buffer of a Timeline, whether the backward pass may read the forward pass's own.
using Kept = std::vector<bool>;

/// Any other buffer is computed again just before it is first needed, by the steps that wrote it.
/// No step is repeated twice.
class Replay {
public:
  explicit Replay(const Timeline &timeline);

  struct Run {
    size_t step;
    bool isRepeat;
  };
  /// From its repeat on, everything uses the second copy of what a step writes.
  std::vector<Run> schedule(const Kept &kept) const;

  struct Cost {
    int64_t peak = 0;
    /// A little above the peak, the more so the more steps come near it. Unlike the peak it falls
    /// with each improvement, also where there are several peaks.
    double pressure = 0;
    /// Of the repeats.
    double work = 0;
  };
  Cost cost(const Kept &kept) const;

  bool canRecompute(size_t buffer) const { return producers[producerOf[buffer]].until > turn; }
  bool isReadByBackward(size_t buffer) const {
    return timeline.buffers[buffer].users.back() > turn;
  }
  llvm::ArrayRef<size_t> sourcesOf(size_t buffer) const {
    return producers[producerOf[buffer]].sources;
  }

  /// Steps that write the same buffers, as the parts of a concatenation do, are repeated together.
  struct Producer {
    Timeline::Indices steps, sources;
    /// The last step that it can be repeated before.
    size_t until = 0;
  };

  const Producer &producerFor(size_t buffer) const { return producers[producerOf[buffer]]; }

  const Timeline &timeline;

private:
  void findProducers();
  void findSources(size_t producer);

  size_t turn;
  std::vector<Producer> producers;
  std::vector<size_t> producerOf;
};

} // namespace gradc::plan
