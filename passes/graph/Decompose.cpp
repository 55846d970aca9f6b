#include "dialects/graph/TargetFacts.h"
#include "passes/graph/DecomposeFused.h"
#include "passes/graph/Formulas.h"
#include "passes/graph/recompose/Matching.h"
#include "passes/graph/rows/Unpacking.h"

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_DECOMPOSE
#include "passes/graph/Passes.h.inc"

namespace {

Tensor sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }

Tensors decompose(ActivationOp op, Tensor input) {
  if (op.getKind() == Activation::Relu)
    return {maximum(input, 0)};
  Tensor x = widened(input);
  switch (op.getKind()) {
  case Activation::Sigmoid:
    return {sigmoid(x)};
  case Activation::Softplus:
    return {maximum(x, 0) + unary(UnaryKind::Log1p, exp(-abs(x)))};
  case Activation::Silu:
    return {x * sigmoid(x)};
  case Activation::Gelu:
    return {x * normalProbability(x)};
  default:
    return {x * sigmoid(GeluTanh::argument(x))};
  }
}

Tensors decompose(SoftmaxOp op, Tensor input) {
  auto axis = static_cast<int64_t>(op.getAxis());
  SoftmaxTerms terms(widened(input), axis);
  if (op.getLog())
    return {terms.shifted - log(terms.sum).unreduce(input.shape(), axis)};
  return {terms.exponentials * (1 / terms.sum).unreduce(input.shape(), axis)};
}

Tensors decompose(CrossEntropyOp op, Tensor logits) {
  auto axis = static_cast<int64_t>(op.getAxis());
  Tensor x = widened(logits);
  Tensor labels = x.builder()(op.getLabels());
  SoftmaxTerms terms(x, axis);
  // Unlike a gather, this sum fuses with the other reductions along the row.
  Tensor chosen = select(isAtLabel(labels, x.shape(), axis), x, 0).sum(axis);
  return {select(isClass(labels, x.extent(axis)), terms.largest - chosen + log(terms.sum), 0)};
}

/// Statistics over a whole batch in one pass, since it does not stay in the cache for two. They are
/// taken around the mean of a sixteenth of it, which lies within four deviations of the true mean.
/// So the difference that makes the variance loses at most four bits.
std::pair<Tensor, Tensor> batchStatistics(Tensor x, AxesRef axes) {
  Tensor guess = x.sliceAxis(0, 0, ceilDiv(x.extent(0), 16)).mean(axes);
  Tensor distance = x - guess.unreduce(x.shape(), axes);
  Tensor error = distance.mean(axes);
  return {guess + error, maximum((distance * distance).mean(axes) - error * error, 0)};
}

Tensors decompose(NormalizeOp op, Tensor input) {
  AxesRef axes = op.getAxes();
  Tensor x = widened(input);
  double epsilon = op.getEpsilon().convertToDouble();
  if (op.getCentered() && llvm::is_contained(axes, 0) &&
      maxElements(x.shape()) > targetOf(op).cacheElements()) {
    auto [mean, variance] = batchStatistics(x, axes);
    return {(x - mean.unreduce(x.shape(), axes)) *
                inverseDeviation(variance, epsilon).unreduce(x.shape(), axes),
            mean, variance};
  }
  Tensor mean = x.mean(axes);
  if (op.getCentered())
    x = x - mean.unreduce(x.shape(), axes);
  else
    mean = mean.filled(0);
  Tensor variance = (x * x).mean(axes);
  Tensor scale = inverseDeviation(variance, epsilon);
  return {x * scale.unreduce(x.shape(), axes), mean, variance};
}

Tensors decompose(WindowReduceOp op, Tensor input) {
  return {windowsOf(op, input).reduce(op.getKind(), tapAxesOf(op))};
}

Tensors decompose(StopGradientOp, Tensor input) { return {input}; }

Tensors decomposeComposite(Operation *op, Builder &b) {
  return TypeSwitch<Operation *, Tensors>(op)
      .Case<ActivationOp, SoftmaxOp, CrossEntropyOp, NormalizeOp, WindowReduceOp, StopGradientOp>(
          [&](auto typed) { return decompose(typed, b(op->getOperand(0))); })
      .Default(Tensors());
}

void replace(Operation *op, Tensors (*partsOf)(Operation *, Builder &)) {
  Builder b(op->getLoc(), op);
  Tensors parts = partsOf(op, b);
  if (parts.empty())
    return;
  for (auto [result, part] : llvm::zip_equal(op->getResults(), parts))
    result.replaceAllUsesWith(part.convert(elementOf(result)));
  op->erase();
}

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    // The fused ops go first, since their parts may be composites.
    for (auto *partsOf : {withoutPacking, decomposeFused, decomposeComposite})
      if (failed(visitOps(getOperation(), [&](Operation *op) { replace(op, partsOf); })))
        return signalPassFailure();
  }
};

} // namespace
} // namespace gradc::graph
