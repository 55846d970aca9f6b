// The softmax of each row is built up step by step: whenever its largest score rises, the sums so
// far are scaled down to match.
#include "codegen/cuda/attention/Launches.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <cmath>
#include <numbers>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

constexpr double log2e = std::numbers::log2e;

/// What a lane carries from step to step.
struct Sums {
  Values all() const {
    return llvm::to_vector(llvm::concat<const Value>(weighted.values, largest, total, kept));
  }

  Sums with(ValueRange values) const {
    Sums next = *this;
    for (auto [place, value] : llvm::zip_equal(
             llvm::concat<Value>(next.weighted.values, next.largest, next.total, next.kept),
             values))
      place = value;
    return next;
  }

  Fragment weighted;
  /// For each row. The last two cover only this lane's columns.
  Values largest, total, kept;
};

class Forward {
public:
  explicit Forward(AttentionBlock &block)
      : block(block), real(block.real), result(block.op.getWrites()[0]) {}

  void write() {
    Sums sums{block.zerosFor(result)};
    sums.largest.assign(sums.weighted.rows, real(-HUGE_VAL));
    sums.total.assign(sums.weighted.rows, real(0));
    if (block.tiling.drops && !block.op.getGuarded())
      sums.kept = sums.total;
    sums = sums.with(
        block.stream(sums.all(), [&](const AttentionBlock::Step &step, ValueRange before) {
          return add(step, sums.with(before)).all();
        }));
    for (int64_t row = 0; row < sums.weighted.rows; ++row)
      finish(sums, row);
    block.store(sums.weighted, result);
  }

private:
  Value largestOfRow(Value value) {
    return block.products.acrossRow(value, [&](Value a, Value b) { return real.larger(a, b); });
  }

  /// What the scores are measured from, which is finite while all are hidden.
  Value origin(Value largest) {
    return real.select(real.less(real(-HUGE_VAL), largest), largest, real(0));
  }

  /// Turns a row of products into exponentials, and returns its new largest score.
  Value exponentiate(const AttentionBlock::Step &step, Fragment &scores, int64_t row, Value largest,
                     bool masked) {
    bool fused = !masked && block.fusesScale;
    Value ofStep;
    for (int64_t column = 0; column < scores.columns; ++column) {
      Value &score = scores.at(row, column);
      if (!fused)
        score = masked ? block.masked(step, row, column, score).first
                       : real.times(score, real(block.scale));
      ofStep = ofStep ? real.larger(ofStep, score) : score;
    }
    ofStep = largestOfRow(ofStep);
    largest = real.larger(largest, fused ? real.times(ofStep, real(block.scale)) : ofStep);
    // A mask may be the lowest float, which cannot be scaled before the difference is taken.
    Value from = fused ? real.times(origin(largest), real(-log2e)) : origin(largest);
    for (int64_t column = 0; column < scores.columns; ++column) {
      Value &score = scores.at(row, column);
      score = real.powerOfTwo(fused ? real.multiplyAdd(score, real(block.scale * log2e), from)
                                    : real.times(real.subtract(score, from), real(log2e)));
    }
    return largest;
  }

  Sums add(const AttentionBlock::Step &step, Sums sums) {
    Fragment weights =
        block.products.timesTransposed(block.own[0], step.rows[0], block.tiling.stepRows);
    Values changed = block.withMask(step, [&](bool masked) {
      Fragment scores = weights;
      Values largest;
      for (int64_t row = 0; row < scores.rows; ++row)
        largest.push_back(exponentiate(step, scores, row, sums.largest[row], masked));
      largest.append(scores.values);
      return largest;
    });
    weights.values = Values(ArrayRef(changed).drop_front(weights.rows));

    for (int64_t row = 0; row < weights.rows; ++row) {
      Value before = std::exchange(sums.largest[row], changed[row]);
      Value factor =
          real.powerOfTwo(real.times(real.subtract(before, origin(changed[row])), real(log2e)));
      for (int64_t column = 0; column < sums.weighted.columns; ++column)
        sums.weighted.at(row, column) = real.times(sums.weighted.at(row, column), factor);
      Value total;
      for (int64_t column = 0; column < weights.columns; ++column) {
        Value &weight = weights.at(row, column);
        total = total ? real.add(total, weight) : weight;
        if (!block.tiling.drops)
          continue;
        Value keep = block.keep(step, row, column);
        weight = real.times(weight, keep);
        if (!sums.kept.empty())
          sums.kept[row] = real.larger(sums.kept[row], block.code.make<math::AbsFOp>(keep));
      }
      sums.total[row] = real.multiplyAdd(sums.total[row], factor, total);
    }
    block.products.addProduct(sums.weighted, weights, step.rows[1], block.firstColumnOf(result));
    return sums;
  }

  /// A row whose softmax is NaN gets statistics that make each of its weights zero.
  void finish(Sums &sums, int64_t row) {
    Value total =
        block.products.acrossRow(sums.total[row], [&](Value a, Value b) { return real.add(a, b); });
    Value isSound = real.less(real(0), total);
    Value inverse = block.code.make<arith::DivFOp>(real(1), total);
    Value otherwise = real(block.op.getGuarded() ? 0 : NAN);
    if (!sums.kept.empty())
      otherwise = real.select(real.less(real(0), largestOfRow(sums.kept[row])), otherwise, real(0));
    for (int64_t column = 0; column < sums.weighted.columns; ++column) {
      Value &sum = sums.weighted.at(row, column);
      sum = real.select(isSound, real.times(sum, inverse), otherwise);
    }
    block.storeForRow({real.select(isSound, sums.largest[row], real(HUGE_VAL)),
                       real.select(isSound, inverse, real(1))},
                      block.op.getWrites()[1], row);
  }

  AttentionBlock &block;
  const Reals &real;
  Value result;
};

} // namespace

void writeForward(AttentionBlock &block) { Forward(block).write(); }

} // namespace gradc::codegen::cuda
