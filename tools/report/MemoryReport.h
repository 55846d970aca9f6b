// Shows the manifest's `memory_over_time`.
#pragma once

#include "tools/folder/CompiledFolder.h"
#include "tools/report/Page.h"

namespace gradc::tools {

/// A chart in text, and the largest tensors at its peak.
void addMemoryOverTime(Page &page, const Json &manifest);

/// The same as SVG.
std::string plotMemoryOverTime(const Json &manifest);

} // namespace gradc::tools
