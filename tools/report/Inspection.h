// What `gradc inspect` tells: as JSON, which the compiler gives for a model, and as text.
#pragma once

#include "tools/folder/CompiledFolder.h"
#include "tools/report/Page.h"

namespace gradc::tools {

/// The files to write besides the report.
struct Pictures {
  std::optional<std::string> drawing;
  std::optional<std::string> drawnEntry;
  std::optional<std::string> memoryPlot;
};

void writePictures(const CompiledFolder &folder, const Pictures &pictures);

/// The manifest, with the memory of a trainer that has these options.
Json inspectFolder(const CompiledFolder &folder, const gradc_options &options);

/// Ours or ONNX Runtime's, sound or not.
bool looksLikeCheckpoint(const std::string &path);
Json inspectCheckpoint(const std::string &path);

/// Of any such report, without its warnings.
Page describeInspection(const Json &report);

} // namespace gradc::tools
