// Both launches compute the weights and their slopes again. That costs two more products than one
// launch would, but every sum then has one owner, so that nothing is atomic.
#include "codegen/cuda/attention/Launches.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <cfloat>
#include <numbers>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

using Step = AttentionBlock::Step;

constexpr double log2e = std::numbers::log2e;

/// The rowTermCount floats of a query. The first two are all that a plain step needs in bfloat16.
enum Term : uint8_t {
  /// The logarithm, to base 2, of a weight less that of its exponential.
  LogShare,
  /// The result times its gradient, which is the mean slope of the row's weights.
  MeanSlope,
  Largest,
  InverseSum
};

struct Slopes {
  /// After dropout.
  Fragment weights;
  Fragment ofScores;
};

Slopes slopesOf(AttentionBlock &block, const Step &step,
                function_ref<Values(int64_t row, int64_t column)> termsOf) {
  const Reals &real = block.real;
  Fragment products =
      block.products.timesTransposed(block.own[0], step.rows[0], block.tiling.stepRows);
  Fragment ofWeights =
      block.products.timesTransposed(block.own[1], step.rows[1], block.tiling.stepRows);
  Values both = block.withMask(step, [&](bool masked) {
    Slopes slopes{products, ofWeights};
    for (int64_t column = 0; column < products.columns; ++column) {
      for (int64_t row = 0; row < products.rows; ++row) {
        Values terms = termsOf(row, column);
        Value product = products.at(row, column);
        auto [score, allowed] =
            masked ? block.masked(step, row, column, product)
                   : std::pair(real.times(product, real(block.scale)), block.code.less(0, 1));
        bool fused = !masked && block.fusesScale;
        Value exponent = fused
                             ? real.multiplyAdd(product, real(block.scale * log2e), terms[LogShare])
                             : real.times(real.subtract(score, terms[Largest]), real(log2e));
        // Only a row whose softmax is NaN has such exponents.
        if (block.op.getGuarded() || block.tiling.drops)
          exponent = real.larger(exponent, real(-FLT_MAX));
        Value weight = fused ? real.powerOfTwo(exponent)
                             : real.times(real.powerOfTwo(exponent), terms[InverseSum]);
        Value keep = block.tiling.drops ? block.keep(step, row, column) : real(1);
        Value slope = real.times(
            weight, real.subtract(real.times(ofWeights.at(row, column), keep), terms[MeanSlope]));
        slopes.weights.at(row, column) = real.times(weight, keep);
        slopes.ofScores.at(row, column) = real.select(allowed, slope, real(0));
      }
    }
    slopes.weights.values.append(slopes.ofScores.values);
    return slopes.weights.values;
  });
  ArrayRef<Value> rest = both;
  for (Fragment *half : {&products, &ofWeights}) {
    half->values = Values(rest.take_front(both.size() / 2));
    rest = rest.drop_front(both.size() / 2);
  }
  return {products, ofWeights};
}

Values rowTermsOf(AttentionBlock &block, int64_t row) {
  ThreadCode &code = block.code;
  const Reals &real = block.real;
  auto pairAt = [&](Value memref, Int column) {
    Value pair = code.load(block.ownAt(memref, row, column), graph::elementOf(memref),
                           {.width = 2, .aligned = true});
    return code.unpack(
        graph::elementOf(memref).isF32()
            ? pair
            : code.make<arith::ExtFOp>(Type(VectorType::get(2, code.getF32Type())), pair));
  };
  Value dy = block.op.getReads()[3];
  Value sum = real(0);
  for (int64_t column = 0; column < widthOf(dy) / 4; column += 2)
    for (auto [a, b] :
         llvm::zip_equal(pairAt(dy, block.products.columnOf(column)),
                         pairAt(block.op.getReads()[5], block.products.columnOf(column))))
      sum = real.multiplyAdd(a, b, sum);
  Values statistics = pairAt(block.op.getReads()[4], 0);
  return {
      real.times(real.subtract(code.make<math::LogOp>(statistics[1]), statistics[0]), real(log2e)),
      block.products.acrossRow(sum, [&](Value a, Value b) { return real.add(a, b); }),
      statistics[0], statistics[1]};
}

void storeScaled(AttentionBlock &block, Fragment sums, Value memref) {
  for (Value &sum : sums.values)
    sum = block.real.times(sum, block.real(block.scale));
  block.store(sums, memref);
}

void storeBiasGradient(AttentionBlock &block, const Step &step, const Fragment &slopes) {
  Code &code = block.code;
  Value gradient = block.op.getWrites()[2];
  for (int64_t row = 0; row < slopes.rows; ++row)
    code.when(code.make<arith::AndIOp>(block.isOwn(row), block.hasFirstColumns()), [&] {
      for (int64_t column = 0; column < slopes.columns; ++column)
        code.when(block.isStreamed(step, column), [&] {
          code.store(slopes.at(row, column), block.at(gradient, block.scoreAt(step, row, column)));
        });
    });
}

} // namespace

void writeQueryGradient(AttentionBlock &block) {
  OperandRange results = block.op.getWrites();
  Fragment sums = block.zerosFor(results[0]);
  SmallVector<Values> terms;
  for (int64_t row = 0; row < sums.rows; ++row)
    block.storeForRow(terms.emplace_back(rowTermsOf(block, row)), results[1], row);
  sums.values = block.stream(sums.values, [&](const Step &step, ValueRange before) {
    Fragment slopes =
        slopesOf(block, step, [&](int64_t row, int64_t) { return terms[row]; }).ofScores;
    if (results.size() > 2)
      storeBiasGradient(block, step, slopes);
    Fragment next{sums.rows, sums.columns, before};
    block.products.addProduct(next, slopes, step.rows[0], block.firstColumnOf(results[0]));
    return next.values;
  });
  storeScaled(block, sums, results[0]);
}

void writeKeyGradients(AttentionBlock &block) {
  ThreadCode &code = block.code;
  OperandRange results = block.op.getWrites();
  Fragment ofKeys = block.zerosFor(results[0]);
  Fragment ofValues = block.zerosFor(results[1]);
  auto both = [&] { return llvm::to_vector(llvm::concat<Value>(ofKeys.values, ofValues.values)); };
  auto take = [&](ValueRange values) {
    ofKeys.values = values.take_front(ofKeys.values.size());
    ofValues.values = values.take_back(ofValues.values.size());
  };
  take(block.stream(both(), [&](const Step &step, ValueRange before) -> Values {
    Slopes slopes = slopesOf(block, step, [&](int64_t, int64_t column) {
      Values terms;
      for (int64_t first : {LogShare, Largest})
        terms.append(code.unpack(code.load(
            code.advance(step.rowTerms, block.products.columnOf(column) * rowTermCount + first,
                         code.getF32Type()),
            code.getF32Type(), {.width = 2, .aligned = true})));
      return terms;
    });
    take(before);
    block.products.addProduct(ofValues, slopes.weights, step.rows[1],
                              block.firstColumnOf(results[1]));
    block.products.addProduct(ofKeys, slopes.ofScores, step.rows[0],
                              block.firstColumnOf(results[0]));
    return both();
  }));
  storeScaled(block, ofKeys, results[0]);
  block.store(ofValues, results[1]);
}

} // namespace gradc::codegen::cuda
