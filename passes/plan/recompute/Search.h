// Chooses the buffers that the forward pass keeps.
#pragma once

#include "passes/plan/recompute/Replay.h"

namespace gradc::plan {

struct Choice {
  Kept kept;
  Replay::Cost cost;
};

/// Starts with no repeats, and each time makes the change that frees the most memory for its work.
/// It calls `visit` on each choice until that returns false. The choices depend on no budget, so a
/// budget that one of them fits is always met.
void descend(const Replay &replay, llvm::function_ref<bool(const Choice &)> visit);

/// Takes back the repeats that are not needed to stay within `peak`, the dearest first.
Choice relax(const Replay &replay, Choice choice, int64_t peak);

} // namespace gradc::plan
