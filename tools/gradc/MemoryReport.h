// Shows the manifest's `memory_over_time`. A folder from before that key existed has none.
#pragma once

#include "tools/gradc/CompiledFolder.h"

namespace gradc::cli {

/// A chart in text, and the largest tensors at its peak.
void printMemoryOverTime(const Json &manifest);

/// The same as SVG.
std::string plotMemoryOverTime(const Json &manifest);

} // namespace gradc::cli
