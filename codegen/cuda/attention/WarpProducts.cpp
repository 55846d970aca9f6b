// The layouts are those of the PTX manual for mma.m16n8k16 with bf16, mma.m16n8k8 with tf32, and
// ldmatrix. Counted in bytes, the two instructions take their operands alike.
#include "codegen/cuda/attention/WarpProducts.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

constexpr int64_t sliceBytes = 32;

} // namespace

WarpProducts::WarpProducts(ThreadCode &code, Type element, int64_t rows)
    : code(code), element(element), tiles(rows / tileRows),
      depth(sliceBytes / graph::byteWidth(element)), lane(code.thread() % warpThreads) {}

Fragment WarpProducts::zeros(int64_t columns) const {
  Value zero = code.make<arith::ConstantOp>(TypedAttr(code.getF32FloatAttr(0)));
  return {2 * tiles, columns / 4, Values(2 * tiles * columns / 4, zero)};
}

Value WarpProducts::acrossRow(Value value, function_ref<Value(Value, Value)> combine) const {
  for (int64_t distance : {1, 2})
    value = combine(
        value,
        code.fromLane(value, code.integer(code.make<arith::XOrIOp>(code(lane), code(distance)))));
  return value;
}

Values WarpProducts::loadMatrices(const SharedRows &from, Int row, Int byte, int64_t offset,
                                  bool transposed) const {
  Value address = code.advanceBytes(code.advanceBytes(from.start, row * from.pitch + byte), offset);
  return code.intrinsic(transposed ? "ldmatrix.sync.aligned.m8n8.x4.trans.b16"
                                   : "ldmatrix.sync.aligned.m8n8.x4.b16",
                        address, code.getI32Type(), 4);
}

Values WarpProducts::loadOwn(const SharedRows &own, int64_t tile, int64_t slice) const {
  if (!own.held.empty())
    return Values(ArrayRef(own.held).slice(4 * ((slice * tiles) + tile), 4));
  return loadMatrices(own, lane % 16, lane / 16 * 16,
                      (tile * tileRows * own.pitch) + (slice * sliceBytes));
}

void WarpProducts::hold(SharedRows &own) const {
  Values all;
  for (int64_t slice = 0; usesTensorCores() && slice < own.width / depth; ++slice)
    for (int64_t tile = 0; tile < tiles; ++tile)
      all.append(loadOwn(own, tile, slice));
  own.held = all;
}

WarpProducts::Operand WarpProducts::operandOf(ValueRange words) const {
  if (element.isBF16())
    return {Values(words)};
  Type integer = code.getI32Type();
  Type real = code.getF32Type();
  auto constant = [&](int32_t bits) {
    return code.make<arith::ConstantOp>(TypedAttr(code.getI32IntegerAttr(bits)));
  };
  Operand parts(2);
  for (Value word : words) {
    Value bits = code.createOrFold<arith::BitcastOp>(integer, word);
    // TF32 has no use for the last 13 bits.
    Value leading = code.make<arith::AndIOp>(code.make<arith::AddIOp>(bits, constant(0x1000)),
                                             constant(~0x1FFF));
    Value rest = code.make<arith::SubFOp>(code.make<arith::BitcastOp>(real, bits),
                                          code.make<arith::BitcastOp>(real, leading));
    parts[0].push_back(leading);
    parts[1].push_back(code.make<arith::BitcastOp>(integer, rest));
  }
  return parts;
}

WarpProducts::Operand WarpProducts::factorsOf(const Fragment &factors, int64_t tile,
                                              int64_t slice) const {
  Values words;
  for (int64_t half : {0, 1}) {
    for (int64_t row : {2 * tile, (2 * tile) + 1}) {
      // With TF32, the instruction's terms t and t + 4 stand for the columns 2t and 2t + 1.
      if (!element.isBF16()) {
        words.push_back(factors.at(row, (2 * slice) + half));
        continue;
      }
      int64_t column = (4 * slice) + (2 * half);
      Value pair = code.pack({factors.at(row, column), factors.at(row, column + 1)});
      pair = code.make<arith::TruncFOp>(Type(VectorType::get(2, element)), pair);
      words.push_back(code.make<LLVM::BitcastOp>(Type(code.getI32Type()), pair));
    }
  }
  return operandOf(words);
}

void WarpProducts::multiply(Fragment &sum, int64_t tile, int64_t columnTile, const Operand &a,
                            const Operand &b) const {
  auto place = [&](int64_t i) -> Value & {
    return sum.at((2 * tile) + (i / 2), (2 * columnTile) + (i % 2));
  };
  auto add = [&](ValueRange left, ValueRange right) {
    Values operands(left);
    llvm::append_range(operands, right);
    for (int64_t i = 0; i < 4; ++i)
      operands.push_back(place(i));
    Values results =
        code.intrinsic(element.isBF16() ? "mma.m16n8k16.row.col.bf16" : "mma.m16n8k8.row.col.tf32",
                       operands, code.getF32Type(), 4);
    for (int64_t i = 0; i < 4; ++i)
      place(i) = results[i];
  };
  if (a.size() > 1) {
    add(a[1], b[0]);
    add(a[0], b[1]);
  }
  add(a[0], b[0]);
}

Fragment WarpProducts::timesTransposed(const SharedRows &own, const SharedRows &other,
                                       int64_t count) const {
  if (!usesTensorCores())
    return timesTransposedByLanes(own, other, count);
  Fragment sum = zeros(count);
  for (int64_t slice = 0; slice < own.width / depth; ++slice) {
    auto a = llvm::map_to_vector(
        llvm::seq(tiles), [&](int64_t tile) { return operandOf(loadOwn(own, tile, slice)); });
    for (int64_t first = 0; first < count; first += 16) {
      Values words = loadMatrices(other, lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16,
                                  (first * other.pitch) + (slice * sliceBytes));
      for (int64_t half : {0, 1}) {
        Operand b = operandOf(ArrayRef(words).slice(2 * half, 2));
        for (int64_t tile = 0; tile < tiles; ++tile)
          multiply(sum, tile, (first / 8) + half, a[tile], b);
      }
    }
  }
  return sum;
}

void WarpProducts::addProduct(Fragment &sum, const Fragment &factors, const SharedRows &other,
                              Int firstColumn) const {
  if (!usesTensorCores())
    return addProductByLanes(sum, factors, other, firstColumn);
  for (int64_t slice = 0; slice < 4 * factors.columns / depth; ++slice) {
    auto a = llvm::map_to_vector(llvm::seq(tiles),
                                 [&](int64_t tile) { return factorsOf(factors, tile, slice); });
    for (int64_t first = 0; first < 4 * sum.columns; first += 16) {
      Values words;
      if (element.isBF16())
        words = loadMatrices(other, lane % 16, lane / 16 * 16 + firstColumn * 2,
                             (slice * depth * other.pitch) + (2 * first), /*transposed=*/true);
      else
        for (int64_t i = 0; i < 4; ++i)
          words.append(loadFloats(other, columnOf((2 * slice) + (i % 2)),
                                  firstColumn + rowOf((first / 8) + (i / 2)), 1));
      for (int64_t half : {0, 1}) {
        Operand b = operandOf(ArrayRef(words).slice(2 * half, 2));
        for (int64_t tile = 0; tile < tiles; ++tile)
          multiply(sum, tile, (first / 8) + half, a[tile], b);
      }
    }
  }
}

Values WarpProducts::loadFloats(const SharedRows &from, Int row, Int column, int64_t count) const {
  Value address = code.advanceBytes(from.start, row * from.pitch + column * 4);
  return code.unpack(code.load(address, element, {.width = count, .aligned = true}));
}

Fragment WarpProducts::timesTransposedByLanes(const SharedRows &own, const SharedRows &other,
                                              int64_t count) const {
  constexpr int64_t terms = 4;
  Fragment sum = zeros(count);
  sum.values = code.loop(0, own.width, terms, sum.values, [&](Int first, ValueRange before) {
    Fragment next{sum.rows, sum.columns, before};
    auto a = llvm::map_to_vector(llvm::seq(sum.rows), [&](int64_t row) {
      return loadFloats(own, rowOf(row), first, terms);
    });
    for (int64_t column = 0; column < sum.columns; ++column)
      for (auto [term, b] : llvm::enumerate(loadFloats(other, columnOf(column), first, terms)))
        for (int64_t row = 0; row < sum.rows; ++row)
          next.at(row, column) = code.make<math::FmaOp>(a[row][term], b, next.at(row, column));
    return next.values;
  });
  return sum;
}

void WarpProducts::addProductByLanes(Fragment &sum, const Fragment &factors,
                                     const SharedRows &other, Int firstColumn) const {
  // Each of the four lanes that share a row hands round its factors in turn.
  sum.values = code.loop(0, 4, 1, sum.values, [&](Int giver, ValueRange before) {
    Fragment next{sum.rows, sum.columns, before};
    for (int64_t term = 0; term < factors.columns; ++term) {
      auto a = llvm::map_to_vector(llvm::seq(sum.rows), [&](int64_t row) {
        return code.fromLane(factors.at(row, term), lane / 4 * 4 + giver);
      });
      Int from = giver * 2 + ((8 * (term / 2)) + (term % 2));
      for (int64_t column = 0; column < sum.columns; column += 2)
        for (auto [i, b] :
             llvm::enumerate(loadFloats(other, from, firstColumn + columnOf(column), 2)))
          for (int64_t row = 0; row < sum.rows; ++row)
            next.at(row, column + i) = code.make<math::FmaOp>(a[row], b, next.at(row, column + i));
    }
    return next.values;
  });
}

} // namespace gradc::codegen::cuda
