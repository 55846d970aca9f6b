// ONNX Runtime's products by weights of a few bits, which share a scale in blocks.
#pragma once

#include "compiler/import/translate/Registry.h"

namespace gradc::importer {

Results matMulNBits(Node &n);
Results gatherBlockQuantized(Node &n);
/// DequantizeLinear of stored packed integers in whole blocks, as one elementwise expression over
/// views of its inputs. It is null for any other.
Tensor dequantizedBlocks(Node &n);

} // namespace gradc::importer
