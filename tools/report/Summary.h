// What the commands tell of a compiled model.
#pragma once

#include "tools/folder/CompiledFolder.h"
#include "tools/report/Page.h"

namespace gradc::tools {

/// The counts of what trains and what does not, and any new layer.
Page describeParameters(const CompiledFolder &folder);
/// Those, with the inputs, the loss, the optimizer and the memory.
Page describeTrainingSetup(const CompiledFolder &folder, const gradc_memory &memory);

} // namespace gradc::tools
