// Schedules in which a step may run many times, for budgets that one repeat of each cannot meet.
#pragma once

#include "passes/plan/recompute/Replay.h"

namespace gradc::plan {

struct DeepSchedule {
  std::vector<Replay::Run> runs;
  /// What it holds at once, not counting gaps.
  int64_t peak = 0;
};

/// Plays the steps through in `bytes` of memory. Whenever that is full it gives up the buffer that
/// is cheapest to compute again for its size and the time until its use, so those that stay lie
/// ever further apart towards the start. Nothing if that takes absurdly many runs.
std::optional<DeepSchedule> scheduleWithin(const Replay &replay, int64_t bytes);

} // namespace gradc::plan
