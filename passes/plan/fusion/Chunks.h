// Into how many parts the reduced loops of a kernel are cut. It depends on the shapes alone, so
// results are the same on any number of threads.
#pragma once

#include "passes/plan/fusion/Group.h"

namespace gradc::plan {

int64_t chunksFor(const Group &group, const TargetFacts &facts);
/// See plan.kernel.
int64_t workspaceBytesFor(const Group &group, int64_t chunks);

} // namespace gradc::plan
