#include "compiler/import/ops/PackedWeights.h"

#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// Splits the bytes along the last axis but one into their numbers, the lowest bits first. The
/// result has a new axis for those after that one.
Tensor unpacked(Tensor bytes, int64_t bits) {
  return splitBytes(bytes, bits, bytes.rank() - 1).convert(bytes.builder().getF32Type());
}

/// An input that has a row for each column of the product, and that may be flat. The columns go
/// last, because only along them do neighbours unpack alike and fill a vector.
Tensor columnsLast(Node &n, size_t input, ShapeRef shape) {
  Tensor x = n.input(input);
  expect(product(x.shape()) == product(shape),
         n.describeInput(input) + " has the shape " + toString(x.shape()) +
             ", but K, N, bits and block_size call for " + toString(shape));
  return x.reshape(shape).moveAxis(0, std::ssize(shape) - 1);
}

/// The numbers of an input of GatherBlockQuantized, of which a uint8 may hold several.
class Numbers {
public:
  Numbers(Node &n, size_t input, int64_t bits)
      : plain(n.input(input)), packed(n.translator.storedPacked(n.record.input(input))) {
    if (n.translator.packedTypeOf(n.record.input(input)) == DataType::Undefined && bits < 8) {
      Shape all = plain.shape();
      all.back() *= 8 / bits;
      packed = PackedIntegers{plain, all, bits == 4 ? DataType::Uint4 : DataType::Uint2};
    }
  }

  Shape shape() const { return packed ? packed->shape : plain.shape(); }
  Tensor at(Tensor indices, int64_t axis) const {
    Tensor found = packed ? packed->lookUp(indices, axis) : take(plain, indices, axis);
    return found.convert(found.builder().getF32Type());
  }

private:
  Tensor plain;
  std::optional<PackedIntegers> packed;
};

} // namespace

Tensor unpackRows(Tensor bytes, int64_t bits, const Dim &count) {
  return unpacked(bytes, bits)
      .reshape({bytes.extent(0) * (8 / bits), bytes.extent(1)})
      .sliceAxis(0, 0, count);
}

Tensor dequantizeBlocks(Tensor bytes, int64_t bits, Tensor scales, Tensor zeros, Type element) {
  Tensor codes = unpacked(bytes, bits);
  auto spread = [&](Tensor ofBlocks) {
    return ofBlocks.convert(codes.element()).broadcast(codes.shape(), {0, 3});
  };
  Operand zero = zeros ? Operand(spread(zeros)) : Operand(1 << (bits - 1));
  return ((codes - zero) * spread(scales))
      .convert(element)
      .reshape({bytes.extent(0) * bytes.extent(1) * (8 / bits), bytes.extent(2)});
}

Results matMulNBits(Node &n) {
  int64_t bits = n.positive("bits", 4);
  int64_t blockSize = n.positive("block_size");
  Dim inputs = n.positive("K");
  Dim columns = n.positive("N");
  Type byte = n.b.getIntegerType(8, false);
  expect(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8");
  expect(blockSize % 8 == 0, "block_size must be a multiple of 8");
  expect(n.input(1).element() == byte, n.describeInput(1) + " must be uint8");
  expect(!n.hasInput(4), "g_idx is not supported; quantise the model without reordering");
  expect(n.integer("weight_prepacked", 0) == 0, "prepacked weights are not supported");

  Dim blocks = ceilDiv(inputs, blockSize);
  Tensor bytes = columnsLast(n, 1, {columns, blocks, blockSize / (8 / bits)});
  Tensor zeros;
  if (n.hasInput(3) && n.input(3).element() == byte)
    zeros = unpackRows(columnsLast(n, 3, {columns, ceilDiv(blocks, 8 / bits)}), bits, blocks);
  else if (n.hasInput(3))
    zeros = columnsLast(n, 3, {columns, blocks});
  Tensor x = n.floatInput(0, 1);
  Tensor weight =
      dequantizeBlocks(bytes, bits, columnsLast(n, 2, {columns, blocks}), zeros, x.element())
          .sliceAxis(0, 0, inputs);
  return addBias(n, matmul(n, x, weight), 5, x.rank() - 1);
}

Results gatherBlockQuantized(Node &n) {
  int64_t bits = n.positive("bits", 4);
  int64_t blockSize = n.positive("block_size", 128);
  int64_t rank = n.input(0, 1, maxRank).rank();
  int64_t axis = n.axis(rank, 0, "gather_axis");
  int64_t blocked = n.axis(rank, 1, "quantize_axis");
  DataType type = n.translator.packedTypeOf(n.record.input(0));
  bool isBytes = type == DataType::Undefined;
  expect(isBytes ? n.input(0).element().isUnsignedInteger(8) : packedBits(type) == 4,
         n.describeInput(0) + " must be uint8, int4 or uint4");
  expect(bits == 4 || (isBytes && (bits == 2 || bits == 8)),
         "bits must be 4, or for uint8 data 2, 4 or 8");
  expect(!isBytes || (axis == 0 && blocked == rank - 1 && rank > 1),
         "for uint8 data, gather_axis must be 0 and quantize_axis the last, which is another");

  Numbers data(n, 0, bits);
  Dim length = data.shape()[blocked];
  Dim blocks = ceilDiv(length, blockSize);
  Shape ofBlocks = withExtent(data.shape(), blocked, blocks);
  Tensor indices = n.checkedIndices(n.indexInput(1), data.shape()[axis], 1);
  Tensor blockIndices = axis == blocked ? indices / n.b.dim(blockSize) : indices;
  auto spread = [&](Tensor found) {
    int64_t along = blocked < axis ? blocked : blocked + indices.rank() - 1;
    return axis == blocked ? found
                           : repeatEach(found, along, blockSize).sliceAxis(along, 0, length);
  };
  Operand zero = isBytes ? 1 << (bits - 1) : 0;
  if (n.hasInput(3)) {
    expect(n.input(3).element() == n.input(0).element() &&
               n.translator.packedTypeOf(n.record.input(3)) == type,
           n.describeInput(3) + " must have the type of the data");
    n.shapedInput(3, withExtent(ofBlocks, blocked, ceilDiv(blocks, isBytes ? 8 / bits : 1)));
    zero = spread(Numbers(n, 3, bits).at(blockIndices, axis));
  }
  Type element = n.floatInput(2).element();
  Tensor scale = take(n.shapedInput(2, ofBlocks), blockIndices, axis).convert(n.b.getF32Type());
  return ((data.at(indices, axis) - zero) * spread(scale)).convert(element);
}

Tensor dequantizedBlocks(Node &n) {
  std::optional<PackedIntegers> packed = n.translator.storedPacked(n.record.input(0));
  if (!packed || !packed->fillsRows() || n.integer("block_size", 0) == 0)
    return {};
  const Shape &whole = packed->shape;
  int64_t last = std::ssize(whole) - 1;
  int64_t axis = n.axis(last + 1, 1);
  int64_t blockSize = n.positive("block_size");
  int64_t perByte = 8 / packedBits(packed->type);
  if (whole[axis].constant() % blockSize != 0 || (axis == last && blockSize % perByte != 0) ||
      last + 2 >= maxRank)
    return {};

  // The bytes get an axis for the blocks, and then their numbers get one.
  Shape ofBlocks = withExtent(whole, axis, whole[axis].constant() / blockSize);
  Shape shape =
      withExtent(packed->bytes.shape(), axis, axis == last ? blockSize / perByte : blockSize);
  shape.insert(shape.begin() + axis, ofBlocks[axis]);
  Type element = widened(n.floatInput(1)).element();
  Tensor codes = numbersIn(packed->bytes.reshape(shape), packed->type).convert(element);
  Axes within = axis == last ? Axes{last + 1, last + 2} : Axes{axis + 1};
  auto spread = [&](size_t input) {
    return n.fit(n.input(input), ofBlocks, "a scale or zero point")
        .reshape(extentsAt(codes.shape(), otherAxes(within, codes.rank())))
        .convert(element)
        .unreduce(codes.shape(), within);
  };
  return ((n.hasInput(2) ? codes - spread(2) : codes) * spread(1)).reshape(whole);
}

} // namespace gradc::importer
