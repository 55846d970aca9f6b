// Quantisation, and products of quantised integers.
#include "compiler/import/ops/Common.h"
#include "compiler/import/ops/PackedWeights.h"
#include "compiler/import/ops/Twins.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// A scale or zero point for the whole tensor, for each slice along the axis, or for each block.
Tensor spread(Node &n, Tensor values, ShapeRef shape) {
  if (product(values.shape()) == 1 && n.integer("block_size", 0) == 0)
    return values.reshape({});
  int64_t axis = n.axis(std::ssize(shape), 1);
  if (n.integer("block_size", 0) == 0)
    return n.fit(values, {shape[axis]}, "a scale or zero point").broadcast(shape, axis);
  int64_t block = n.positive("block_size");
  values =
      n.fit(values, withExtent(shape, axis, ceilDiv(shape[axis], block)), "a scale or zero point");
  return repeatEach(values, axis, block).sliceAxis(axis, 0, shape[axis]);
}

Results quantizeLinear(Node &n) {
  Tensor x = n.input(0);
  Tensor scale = spread(n, n.input(1), x.shape());
  Type precision = n.type("precision", scale.isFloat() ? scale.element() : n.b.getF32Type());
  Tensor zero = n.hasInput(2) ? spread(n, n.input(2), x.shape()) : Tensor();
  Type element = zero ? zero.element() : Type();
  if (DataType packed = n.translator.packedResultOf(n.record); packed != DataType::Undefined)
    element = elementType(unpackedType(packed), *n.b.getContext());
  else if (!element)
    element = n.type("output_dtype", n.b.getIntegerType(8, false));
  return quantized(n, asReal(x.convert(precision) / scale.convert(precision)), zero, element);
}

/// Integers, or their twin, less a zero point that may be null.
Tensor centered(Node &n, Tensor integers, Tensor zero, Type element) {
  Tensor values = (element.isInteger() ? integers : twinOf(n, integers)).convert(element);
  return zero ? values - n.stretch(zero.convert(element), values.shape()) : values;
}

Results dequantizeLinear(Node &n) {
  if (Tensor weight = dequantizedBlocks(n))
    return weight.convert(n.type("output_dtype", n.input(1).element()));
  Tensor x = n.input(0);
  Tensor scale = widened(n.floatInput(1));
  // Converted before it is spread, or a constant of the weight's size would be folded.
  Tensor zero =
      n.hasInput(2) ? spread(n, n.input(2).convert(scale.element()), x.shape()) : Tensor();
  scale = spread(n, scale, x.shape());
  return (centered(n, x, zero, scale.element()) * scale)
      .convert(n.type("output_dtype", n.input(1).element()));
}

/// The integers, the scale and the zero point.
Tensors quantizeDynamically(Node &n, Tensor x) {
  Type uint8 = n.b.getIntegerType(8, false);
  Tensor low = minimum(x.reduce(Combiner::Min, allAxes(x.rank())), 0);
  Tensor range = maximum(x.reduce(Combiner::Max, allAxes(x.rank())), 0) - low;
  Tensor scale = select(equal(range, 0), 1, range / 255).stopGradient();
  Tensor zero = roundTo(-low / scale, uint8);
  return {quantized(n, x / scale, zero, uint8), scale, zero};
}

/// An optional vector with a value for each row of a matrix product's first operand.
Tensor perRow(Tensor values) {
  return values && values.rank() == 1 ? unsqueeze(values, 1) : values;
}

/// An optional vector with a value for each index along an axis of a tensor of this rank.
Tensor perChannel(Tensor values, int64_t axis, int64_t rank) {
  return values ? values.reshape(joined({product(values.shape())},
                                        Shape(std::max<int64_t>(rank - axis - 1, 0), Dim(1))))
                : values;
}

using Product = Tensor (*)(Node &, Tensor, Tensor);

/// The exact int32 product, with a twin if an operand has one.
Tensor integerProduct(Node &n, Product multiply, Tensor a, Tensor aZero, Tensor b, Tensor bZero) {
  auto compute = [&](Type element) {
    Tensor left = centered(n, a, aZero, element);
    return multiply(n, left, centered(n, b, bZero, element));
  };
  Tensor exact = compute(n.b.getI32Type());
  if (twinOf(n, a).isFloat() || twinOf(n, b).isFloat())
    n.translator.setRealTwin(exact, compute(n.b.getF32Type()));
  return exact;
}

Tensor matMulInteger(Node &n, size_t a, size_t aZero, size_t b, size_t bZero) {
  return integerProduct(n, matmul, n.input(a), perRow(n.optionalInput(aZero)), n.input(b),
                        n.optionalInput(bZero));
}

Tensor convInteger(Node &n, size_t x, size_t xZero, size_t w, size_t wZero) {
  return integerProduct(n, convolve, n.input(x),
                        n.hasInput(xZero) ? n.scalarInput(xZero) : Tensor(), n.input(w),
                        perChannel(n.optionalInput(wZero), 0, n.input(w).rank()));
}

Tensor asFloat32(Node &n, Tensor x) { return twinOf(n, x).convert(n.b.getF32Type()); }

Tensor scaledBy(Node &n, Tensor x, Tensor first, Tensor second) {
  return x *
         (n.stretch(asFloat32(n, first), x.shape()) * n.stretch(asFloat32(n, second), x.shape()));
}

Tensor requantize(Node &n, Tensor y) { return requantized(n, y, 6, 7, n.input(7).element()); }

Results qLinearMatMul(Node &n) {
  return requantize(
      n, scaledBy(n, asFloat32(n, matMulInteger(n, 0, 2, 3, 5)), perRow(n.input(1)), n.input(4)));
}

Results qLinearConv(Node &n) {
  Tensor y = addBias(n, asFloat32(n, convInteger(n, 0, 2, 3, 5)), 8, 1);
  return requantize(n, scaledBy(n, y, n.scalarInput(1), perChannel(n.input(4), 1, y.rank())));
}

Results qGemm(Node &n) {
  auto matrix = [&](size_t input, StringRef flag) {
    Tensor x = n.input(input, 2, 2);
    return n.flag(flag) ? x.transpose({1, 0}) : x;
  };
  Tensor a = matrix(0, "transA");
  Tensor y =
      asFloat32(n, integerProduct(n, matmul, a, n.scalarInput(2), matrix(3, "transB"), n.input(5)));
  if (n.hasInput(6))
    y = y + n.stretch(asFloat32(n, n.input(6)), y.shape());
  y = scaledBy(n, y, asFloat32(n, n.scalarInput(1)) * n.real("alpha", 1), n.input(4));
  return n.hasInput(7) ? requantized(n, y, 7, 8, a.element()) : y;
}

Results matMulIntegerToFloat(Node &n) {
  Tensor y =
      scaledBy(n, asFloat32(n, matMulInteger(n, 0, 4, 1, 5)), perRow(n.input(2)), n.input(3));
  return addBias(n, y, 6, y.rank() - 1).convert(n.input(2).element());
}

Results dynamicQuantizeMatMul(Node &n) {
  Tensors a = quantizeDynamically(n, n.floatInput(0));
  Tensor y = scaledBy(
      n, asFloat32(n, integerProduct(n, matmul, a[0], a[2], n.input(1), n.optionalInput(3))), a[1],
      n.input(2));
  return addBias(n, y, 4, y.rank() - 1);
}

/// Groups of digits, each group stored as a number in the fewest bits that hold it.
struct Packing {
  explicit Packing(Node &n) {
    radix = n.has("bits") ? int64_t{1} << std::min<int64_t>(n.positive("bits"), 9)
                          : n.positive("radix");
    digits = n.has("bits") ? 1 : n.positive("group_size");
    expect(radix >= 2 && radix <= 256, "its codes must have from 2 to 256 values");
    Dim values = 1;
    for (int64_t digit = 0; digit < digits; ++digit, values *= radix)
      powers.push_back(values.constant());
    bits = llvm::Log2_64_Ceil(values.constant());
  }

  Tensor placeValues(Builder &b) const {
    return b.constant(
        DenseElementsAttr::get(tensorType({digits}, b.getI64Type()), ArrayRef(powers)));
  }

  int64_t radix, digits, bits;
  Axes powers;
};

/// Cuts or pads the last axis to `rows` times `columns`, and splits it so.
Tensor regroup(Tensor x, const Dim &rows, const Dim &columns) {
  Shape leading = extentsAt(x.shape(), allAxes(x.rank() - 1));
  return x.padOrCrop(joined(leading, rows * columns), Shape(x.rank()))
      .reshape(joined(leading, {rows, columns}));
}

Tensor mergeLastTwo(Tensor x) {
  Shape shape = x.shape();
  Dim last = shape.pop_back_val();
  shape.back() *= last;
  return x.reshape(shape);
}

/// Reads the low `from` bits of each element of the last axis, and makes `count` numbers of `to`
/// bits.
Tensor rewidth(Tensor x, int64_t from, int64_t to, const Dim &count) {
  Builder &b = x.builder();
  Tensor bits =
      mergeLastTwo(binary(BinaryKind::ShiftRight, unsqueeze(x, -1), b.iota({from}, 0)) & 1);
  return binary(BinaryKind::ShiftLeft, regroup(bits, count, to), b.iota({to}, 0)).sum(x.rank());
}

Results pack(Node &n) {
  Packing packing(n);
  int64_t last = n.input(0).rank() - 1;
  int64_t axis = n.axis(last + 1, -1);
  Type word = n.type("output_type", n.b.getIntegerType(8, false));
  int64_t wordBits = word.getIntOrFloatBitWidth();
  Tensor codes = n.indexInput(0).moveAxis(axis, last);
  Dim groups = ceilDiv(codes.extent(last), packing.digits);
  Tensor numbers =
      (regroup(codes, groups, packing.digits) * packing.placeValues(n.b)).sum(last + 1);
  return rewidth(numbers, packing.bits, wordBits, ceilDiv(groups * packing.bits, wordBits))
      .convert(word)
      .moveAxis(last, axis);
}

Results unpack(Node &n) {
  Packing packing(n);
  int64_t last = n.input(0).rank() - 1;
  int64_t axis = n.axis(last + 1, -1);
  int64_t wordBits = n.input(0).element().getIntOrFloatBitWidth();
  Tensor words = n.indexInput(0).moveAxis(axis, last);
  Dim length = n.knownDim(1);
  Dim groups = ceilDiv(length, packing.digits);
  n.equate(words.extent(last), ceilDiv(groups * packing.bits, wordBits),
           "the words and those that the count needs");
  Tensor numbers = unsqueeze(rewidth(words, wordBits, packing.bits, groups), -1);
  Tensor codes =
      binary(BinaryKind::Rem, numbers / packing.placeValues(n.b), n.b.dim(packing.radix));
  return mergeLastTwo(codes)
      .sliceAxis(last, 0, length)
      .convert(n.b.getIntegerType(8, false))
      .moveAxis(last, axis);
}

} // namespace

OpRows quantizationOps() {
  return {
      {"ConvInteger", 10, 4, [](Node &n) -> Results { return convInteger(n, 0, 2, 1, 3); }},
      {"DequantizeLinear", 1, 3, dequantizeLinear, microsoft},
      {"DequantizeLinear", 10, 3, dequantizeLinear},
      {"DynamicQuantizeLinear", 11, 1,
       [](Node &n) -> Results { return quantizeDynamically(n, n.floatInput(0)); }},
      {"DynamicQuantizeMatMul", 1, 5, dynamicQuantizeMatMul, microsoft},
      {"GatherBlockQuantized", 1, 4, gatherBlockQuantized, microsoft},
      {"MatMulInteger", 10, 4, [](Node &n) -> Results { return matMulInteger(n, 0, 2, 1, 3); }},
      {"MatMulIntegerToFloat", 1, 7, matMulIntegerToFloat, microsoft},
      {"MatMulNBits", 1, 6, matMulNBits, microsoft},
      {"Pack", 29, 1, pack},
      {"QGemm", 1, 9, qGemm, microsoft},
      {"QLinearConv", 10, 9, qLinearConv},
      {"QLinearMatMul", 10, 8, qLinearMatMul},
      {"QuantizeLinear", 1, 3, quantizeLinear, microsoft},
      {"QuantizeLinear", 10, 3, quantizeLinear},
      {"Unpack", 29, 2, unpack},
  };
}

} // namespace gradc::importer
