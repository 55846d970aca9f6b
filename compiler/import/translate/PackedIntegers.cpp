#include "compiler/import/translate/PackedIntegers.h"

#include "compiler/import/ops/Common.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// The numbers that these bits stand for, in two's complement if the type has a sign.
Tensor withSign(Tensor lowBits, DataType packed) {
  Tensor numbers =
      lowBits.convert(elementType(unpackedType(packed), *lowBits.builder().getContext()));
  int sign = -lowestOf(packed);
  return sign == 0 ? numbers : binary(BinaryKind::Xor, numbers, sign) - sign;
}

} // namespace

DataType packedResult(const NodeRecord &node, function_ref<DataType(size_t)> typeOfInput) {
  auto among = [&](std::initializer_list<StringRef> ops) {
    return llvm::is_contained(ops, node.op);
  };
  auto named = [&](StringRef attribute) {
    return ifPacked(
        static_cast<DataType>(std::clamp<int64_t>(node.integer(attribute), -1, INT32_MAX)));
  };
  if (among({"Cast", "CastLike"}))
    return node.op == "Cast" ? named("to") : typeOfInput(1);
  if (node.op == "QuantizeLinear")
    return node.input(2) != noValue ? typeOfInput(2) : named("output_dtype");
  if (among({"Flatten", "Identity", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}))
    return typeOfInput(0);
  if (!among({"DequantizeLinear", "GatherBlockQuantized", "Shape", "Size"}))
    for (size_t input = 0; input < node.inputs.size(); ++input)
      if (DataType type = typeOfInput(input); type != DataType::Undefined)
        throw Error("its input " + std::to_string(input) + " is " + typeName(type) +
                    ", which it cannot take; cast that to a wider type first");
  return DataType::Undefined;
}

Tensor wrapped(Tensor integers, DataType packed) {
  return withSign(integers & ((1 << packedBits(packed)) - 1), packed);
}

Tensor splitBytes(Tensor bytes, int64_t bits, int64_t axis) {
  Builder &b = bytes.builder();
  Shape shape = bytes.shape();
  shape.insert(shape.begin() + axis, 8 / bits);
  Tensor shifts = (b.iota({8 / bits}, 0) * b.dim(bits)).convert(bytes.element());
  Tensor numbers =
      binary(BinaryKind::ShiftRight, bytes.unreduce(shape, axis), shifts.broadcast(shape, axis));
  return numbers & b.integer((1 << bits) - 1, bytes.element());
}

Tensor numbersIn(Tensor bytes, DataType packed) {
  return withSign(splitBytes(bytes, packedBits(packed), bytes.rank()), packed);
}

bool PackedIntegers::fillsRows() const {
  return bytes.rank() == std::ssize(shape) &&
         bytes.shape().back() * (8 / packedBits(type)) == shape.back();
}

Tensor PackedIntegers::numbers() const {
  Tensor all = numbersIn(bytes, type);
  if (!fillsRows())
    all = all.reshape({product(all.shape())}).sliceAxis(0, 0, product(shape));
  return all.reshape(shape);
}

Tensor PackedIntegers::lookUp(Tensor indices, int64_t axis) const {
  ShapeRef back = ShapeRef(shape).drop_front(axis + 1);
  Shape found = joined(joined(ShapeRef(shape).take_front(axis), indices.shape()), back);
  if (fillsRows() && !back.empty())
    return numbersIn(take(bytes, indices, axis), type).reshape(found);

  // What is looked up may start within a byte, so each number finds its own.
  Builder &b = bytes.builder();
  int64_t end = axis + indices.rank();
  Tensor places = indices.broadcast(found, axesFrom(axis, end));
  if (axis > 0)
    places = places + b.linearIndex(found, axesFrom(0, axis)) * b.dim(shape[axis]);
  if (!back.empty())
    places = places * b.dim(product(back)) + b.linearIndex(found, axesFrom(end, std::ssize(found)));
  Tensor firstBits = places * b.dim(packedBits(type));
  Tensor own = take(bytes.reshape({product(bytes.shape())}), firstBits / b.dim(8), 0);
  return wrapped(binary(BinaryKind::ShiftRight, own, (firstBits & 7).convert(own.element())), type);
}

} // namespace gradc::importer
