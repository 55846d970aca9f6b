// Each kernel's time, beside the least that this machine's limits allow.
#pragma once

#include "tools/measure/Timeline.h"

namespace gradc::tools {

/// Adds "kinds", "profile" and "kernels" to the report, and measures its "limits".
void addProfile(Json &report, const Timeline &timeline, const Json &manifest,
                const gradc_options &options);

} // namespace gradc::tools
