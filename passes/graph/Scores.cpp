#include "passes/graph/Scores.h"

#include "passes/graph/Formulas.h"
#include "passes/graph/recompose/Matching.h"

using namespace mlir;

namespace gradc::graph {
namespace {

bool isSpread(Value value) { return value.getDefiningOp<BroadcastOp>() || constantOf(value); }

/// The left operand, if `value` is an op of this kind with a scale or a zero point on the right.
Value without(BinaryKind kind, Value value) {
  BinaryOp op = producer(value, kind);
  return op && isSpread(op.getRhs()) ? op.getLhs() : value;
}

/// What was quantised, if `twin` is the rounding that passes its gradient straight through.
Value beforeRounding(Value twin) {
  auto saturation = twin.getDefiningOp<SelectOp>();
  BinaryOp sum = saturation ? producer(saturation.getOnTrue(), BinaryKind::Add) : BinaryOp();
  BinaryOp zero = sum ? producer(sum.getRhs(), BinaryKind::Sub) : BinaryOp();
  auto stopped = zero ? zero.getRhs().getDefiningOp<StopGradientOp>() : StopGradientOp();
  if (!stopped || stopped.getInput() != zero.getLhs())
    return {};
  Value steps = zero.getLhs();
  return without(producer(steps, BinaryKind::Div) ? BinaryKind::Div : BinaryKind::Mul, steps);
}

/// Eight bits round most probabilities to zero, so a loss takes them from before that.
Value unquantized(Builder &b, Value output, Magnitudes &magnitudes) {
  Value twin = without(BinaryKind::Sub, without(BinaryKind::Mul, beforeRearranging(output)));
  Value source = beforeRounding(beforeRearranging(twin));
  std::optional<Magnitude> magnitude = source ? magnitudes.of(source) : std::nullopt;
  if (!magnitude || !magnitude->isProbability())
    return output;
  return rearrangedLike(
      b, output, [&](Value) { return rearrangedLike(b, twin, [&](Value) { return b(source); }); });
}

} // namespace

Scores::Scores(Tensor output)
    : b(output.builder()), value(unquantized(b, output, magnitudes)),
      magnitude(magnitudes.of(value)) {}

std::optional<int64_t> Scores::softmaxAxis() const {
  bool isPlain = beforeRearranging(value).getDefiningOp<SoftmaxOp>() != nullptr;
  return isPlain || areProbabilities() ? softmaxAxisOf(value) : std::nullopt;
}

Tensor Scores::beforeSquashing() {
  return rearrangedLike(b, value,
                        [&](Value source) { return b(source.getDefiningOp()->getOperand(0)); });
}

Tensor Scores::logits() {
  if (!areProbabilities())
    return widened(b(value));
  Value source = beforeRearranging(value);
  if (isSigmoid(source) || (source.getDefiningOp<SoftmaxOp>() && softmaxAxis()))
    return beforeSquashing();
  return Logarithms(b, magnitudes).of(value);
}

std::pair<Tensor, Tensor> Scores::surprises() {
  if (areProbabilities() && !isSigmoid(beforeRearranging(value))) {
    Logarithms logarithms(b, magnitudes);
    return {-logarithms.of(value), -logarithms.ofComplement(value)};
  }
  Tensor x = areProbabilities() ? beforeSquashing() : widened(b(value));
  return {activation(Activation::Softplus, -x), activation(Activation::Softplus, x)};
}

} // namespace gradc::graph
