#pragma once

#include "tools/folder/CompiledFolder.h"
#include "train/weights/WriteWeights.h"

namespace gradc::tools {

/// Writes the folder's model with the checkpoint's weights. The folder may be for another machine.
void exportModel(const CompiledFolder &folder, const std::string &checkpoint,
                 const std::string &destination, const ExportOptions &options, const Notes &note);

/// The same with one of the writers of the author's files.
void exportWeights(const CompiledFolder &folder, const std::string &checkpoint,
                   decltype(writeStateDict) &write, const WeightsRequest &request,
                   const Notes &note);

} // namespace gradc::tools
