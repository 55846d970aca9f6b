#pragma once

#include "tools/folder/CompiledFolder.h"
#include "tools/report/Page.h"

namespace gradc::tools {

/// Of the report that timeRun() gives, with any profile.
Page describeTiming(const Json &report);

} // namespace gradc::tools
