#include "compiler/import/ops/PackedWeights.h"

#include "compiler/import/ops/Common.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// Splits the bytes along the last axis but one into their numbers, the lowest bits first. The
/// result has a new axis for those after that one.
Tensor unpacked(Tensor bytes, int64_t bits) {
  Builder &b = bytes.builder();
  int64_t axis = bytes.rank() - 1;
  Shape shape = bytes.shape();
  shape.insert(shape.begin() + axis, 8 / bits);
  Tensor shifts = (b.iota({8 / bits}, 0) * b.dim(bits)).convert(bytes.element());
  Tensor numbers =
      binary(BinaryKind::ShiftRight, bytes.unreduce(shape, axis), shifts.broadcast(shape, axis));
  return (numbers & b.integer((1 << bits) - 1, bytes.element())).convert(b.getF32Type());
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

} // namespace gradc::importer
