// What the commands tell of a compiled model.
#pragma once

#include "tools/gradc/CompiledFolder.h"

namespace gradc::cli {

/// The counts of what trains and what does not, and any new layer.
void noteParameters(const CompiledFolder &folder);
/// Those, with the inputs, the loss, the optimizer and the memory.
void noteTrainingSetup(const CompiledFolder &folder, const gradc_memory &memory);

} // namespace gradc::cli
