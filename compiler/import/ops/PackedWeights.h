// ONNX Runtime's products by weights of a few bits, which share a scale in blocks.
#pragma once

#include "compiler/import/translate/Registry.h"

namespace gradc::importer {

Results matMulNBits(Node &n);

} // namespace gradc::importer
