// The flags of `gradc train` that do not change the compiled model.
#pragma once

#include "tools/gradc/Command.h"

namespace gradc::cli {

FlagGroup dataFlags();
FlagGroup updateFlags();
FlagGroup adamFlags();
FlagGroup sgdFlags();
FlagGroup checkpointFlags();
FlagGroup fileFlags();
FlagGroup keepFlag();

/// The patterns and factors of --lr-scale.
std::vector<std::pair<std::string, double>> lrScales(const Arguments &arguments);

} // namespace gradc::cli
