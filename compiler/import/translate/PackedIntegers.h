// ONNX's integers of 4 and 2 bits. Stored ones stay packed in their bytes, and the graph computes
// on them as int8 or uint8.
#pragma once

#include "compiler/import/translate/Node.h"

namespace gradc::importer {

/// Undefined unless it is a packed type.
inline DataType ifPacked(DataType type) {
  return packedBits(type) != 0 ? type : DataType::Undefined;
}
inline int lowestOf(DataType packed) {
  return unpackedType(packed) == DataType::Int8 ? -(1 << (packedBits(packed) - 1)) : 0;
}

/// The packed type of a node's result, from those of its inputs. It refuses a node that has packed
/// inputs and no meaning for them.
DataType packedResult(const NodeRecord &node, llvm::function_ref<DataType(size_t)> typeOfInput);

/// The low bits of any integers, as numbers of a packed type.
Tensor wrapped(Tensor integers, DataType packed);
/// The numbers in each uint8, the lowest bits first, along a new axis at this place.
Tensor splitBytes(Tensor bytes, int64_t bits, int64_t axis);
/// The same with their signs, along a new last axis.
Tensor numbersIn(Tensor bytes, DataType packed);

struct PackedIntegers {
  /// Whether the bytes have the numbers' shape but for the last axis. Otherwise they are one list.
  bool fillsRows() const;
  Tensor numbers() const;
  /// Replaces an axis with those of `indices`, and unpacks only what it finds.
  Tensor lookUp(Tensor indices, int64_t axis) const;

  Tensor bytes;
  /// Of the numbers.
  Shape shape;
  DataType type;
};

} // namespace gradc::importer
