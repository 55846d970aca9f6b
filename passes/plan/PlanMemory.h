#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::plan {

/// What plan-memory does to each entry.
void planMemory(EntryOp entry);

} // namespace gradc::plan
