#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::plan {

/// What plan-memory does to each entry. No two buffers share a line of `cacheLine` bytes.
void planMemory(EntryOp entry, int64_t cacheLine);

} // namespace gradc::plan
