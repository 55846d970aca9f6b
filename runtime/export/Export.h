#pragma once

#include "runtime/platform/Files.h"
#include "runtime/trainer/State.h"

namespace gradc::rt {

/// Writes the template, which is an ONNX model whose parameters have no data, with the state's.
void exportOnnx(const State &state, const Source &source, const std::string &path,
                const gradc_export_options &options);

} // namespace gradc::rt
