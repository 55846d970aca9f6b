#pragma once

#include "tools/folder/CompiledFolder.h"

namespace gradc::tools {

/// Writes the folder's model with the checkpoint's weights. The folder may be for another machine.
void exportModel(const CompiledFolder &folder, const std::string &checkpoint,
                 const std::string &destination, const ExportOptions &options, const Notes &note);

} // namespace gradc::tools
