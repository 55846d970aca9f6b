#include "passes/graph/Formulas.h"

#include "dialects/graph/OpKinds.h"

#include <numbers>

using namespace mlir;

namespace gradc::graph {

Type workingType(Type element) {
  return element.isF16() || element.isBF16() ? Float32Type::get(element.getContext()) : element;
}

Tensor takeRows(Tensor x, int64_t axis, Tensor places) {
  // A gather needs its input in memory, where the narrow form already is.
  if (mlir::Value narrow = narrowSourceOf(x))
    return takeRows(x.builder()(narrow), axis, places).convert(x.element());
  Shape shape = x.shape();
  shape[axis] = places.extent(0);
  Axes axes = allAxes(x.rank());
  axes[axis] = -1;
  Tensor index = places.broadcast(shape, axis);
  return select(index >= 0, x.gather(shape, index, axes), 0);
}

Tensor isClass(Tensor labels, const Dim &classes) {
  return (labels >= 0) & (labels < labels.builder().dim(classes));
}

Tensor isAtLabel(Tensor labels, ShapeRef shape, int64_t axis) {
  return equal(labels.builder().iota(shape, axis), labels.unreduce(shape, axis));
}

Tensor crossEntropyGradient(Tensor logits, Tensor labels, int64_t axis, Tensor lossGradient) {
  // Through the logarithm, this shares only row statistics with the forward pass.
  return crossEntropySlope(softmax(widened(logits), axis, /*logarithm=*/true), labels, axis,
                           lossGradient, logits.extent(axis));
}

Tensor crossEntropySlope(Tensor logProbability, Tensor labels, int64_t axis, Tensor lossGradient,
                         const Dim &classes, const Dim &first) {
  Shape shape = logProbability.shape();
  Tensor probability = exp(logProbability);
  Tensor dy = select(isClass(labels, classes), widened(lossGradient), 0);
  Tensor places = first == 0 ? labels : labels - labels.builder().dim(first);
  return select(isAtLabel(places, shape, axis), probability - 1, probability) *
         dy.unreduce(shape, axis);
}

Tensor inverseDeviation(Tensor variance, double epsilon) { return 1 / sqrt(variance + epsilon); }

bool isNormalized(Value x) {
  while (auto binary = x.getDefiningOp<BinaryOp>()) {
    if (!binary.getRhs().getDefiningOp<BroadcastOp>())
      return false;
    x = binary.getLhs();
  }
  return x.getDefiningOp<NormalizeOp>() != nullptr;
}

Tensor normalProbability(Tensor x) {
  return 0.5 + 0.5 * unary(UnaryKind::Erf, x * (1 / std::numbers::sqrt2));
}

Tensor windowsOf(WindowReduceOp op, Tensor input) {
  Shape taps(op.getWindow());
  Shape result = shapeOf(op);
  return input.paddedWindows(ShapeRef(result).take_back(taps.size()), taps, geometryOf(op),
                             input.builder().identity(op.getKind(), input.element()));
}

Axes tapAxesOf(WindowReduceOp op) {
  return otherAxes(allAxes(rankOf(op)), rankOf(op) + std::ssize(op.getWindow()));
}

} // namespace gradc::graph
