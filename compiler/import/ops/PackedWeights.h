// ONNX Runtime's products by weights of a few bits, which share a scale in blocks.
#pragma once

#include "compiler/import/translate/Registry.h"

namespace gradc::importer {

/// The first `count` numbers of each column of a matrix of bytes, as float32.
Tensor unpackRows(Tensor bytes, int64_t bits, const Dim &count);
/// The [inputs, columns] matrix that `bytes` of the shape [blocks, bytes of a block, columns] stand
/// for. The scales and zero points are [blocks, columns], and null `zeros` mean the middle code.
Tensor dequantizeBlocks(Tensor bytes, int64_t bits, Tensor scales, Tensor zeros,
                        mlir::Type element);

Results matMulNBits(Node &n);
Results gatherBlockQuantized(Node &n);
/// DequantizeLinear of stored packed integers in whole blocks, as one elementwise expression over
/// views of its inputs. It is null for any other.
Tensor dequantizedBlocks(Node &n);

} // namespace gradc::importer
