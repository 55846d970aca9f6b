#include "passes/graph/Formulas.h"
#include "passes/graph/autodiff/Pullback.h"

#include <numbers>

using namespace mlir;

namespace gradc::graph {
namespace {

/// The slope of x * sigmoid(u) in x, where `growth` is x times the slope of u.
Tensor gatedSlope(Tensor u, Tensor growth) {
  Tensor gate = activation(Activation::Sigmoid, u);
  return gate + gate * (1 - gate) * growth;
}

Tensor throughActivation(Activation kind, Tensor x, Tensor y, Tensor dy) {
  switch (kind) {
  case Activation::Relu:
    return select((isNormalized(x) ? x : y) > 0, dy, 0);
  case Activation::Sigmoid:
    return dy * y * (1 - y);
  case Activation::Softplus:
    return dy * activation(Activation::Sigmoid, x);
  case Activation::Silu:
    return dy * gatedSlope(x, x);
  case Activation::Gelu: {
    Tensor density = exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return dy * (normalProbability(x) + x * density);
  }
  case Activation::GeluTanh:
    return dy * gatedSlope(GeluTanh::argument(x),
                           x * (GeluTanh::linear + 3 * GeluTanh::cubic * (x * x)));
  }
  llvm_unreachable("unknown activation");
}

/// Exporters turn the NaN of a fully masked row into zeros right after the softmax. If nothing
/// else uses the softmax, those zeros serve the rule better: the row then has no gradient, as in
/// PyTorch, and only one of the two tensors is kept.
Value probabilitiesOf(SoftmaxOp op) {
  for (Operation *user : op->getUsers()) {
    auto guard = dyn_cast<SelectOp>(user);
    auto isNan = guard ? guard.getCondition().getDefiningOp<CompareOp>() : CompareOp();
    if (!isNan || isNan.getKind() != Comparison::Ne || isNan.getLhs() != op ||
        isNan.getRhs() != op || guard.getOnFalse() != op || guard->getBlock() != op->getBlock())
      continue;
    auto fill = dyn_cast_or_null<FloatAttr>(splatValue(guard.getOnTrue()));
    if (fill && fill.getValue().isZero() && op.getResult().hasNUses(3))
      return guard;
  }
  return op;
}

struct CompositeRules {
  static void pullBack(ActivationOp op, Pullback &p) {
    p.give(op.getInput(), [&] {
      return throughActivation(op.getKind(), widened(p(op.getInput())), widened(p(op)),
                               widened(p.gradient(op)));
    });
  }

  static void pullBack(SoftmaxOp op, Pullback &p) {
    p.give(op.getInput(), [&] {
      auto axis = static_cast<int64_t>(op.getAxis());
      Value result = op.getLog() ? op : probabilitiesOf(op);
      Tensor y = widened(p(result));
      Tensor dy = widened(p.gradient(result));
      auto rowSum = [&](Tensor terms) { return terms.sum(axis).unreduce(y.shape(), axis); };
      return op.getLog() ? dy - exp(y) * rowSum(dy) : y * (dy - rowSum(dy * y));
    });
  }

  static void pullBack(CrossEntropyOp op, Pullback &p) {
    p.give(op.getLogits(), [&] {
      return crossEntropyGradient(p(op.getLogits()), p(op.getLabels()),
                                  static_cast<int64_t>(op.getAxis()), p.gradient(op));
    });
  }

  static void pullBack(NormalizeOp op, Pullback &p) {
    Tensor x = widened(p(op.getInput()));
    AxesRef axes = op.getAxes();
    double epsilon = op.getEpsilon().convertToDouble();
    // The forward op again, which merges with it, but with statistics that are never rounded.
    auto [y, mean, variance] = normalize(x, axes, epsilon, op.getCentered());
    auto spread = [&](Tensor statistic) { return statistic.unreduce(x.shape(), axes); };
    auto spreadEvenly = [&](Tensor gradient) {
      Tensor count = p.builder.dim(product(extentsAt(x.shape(), axes))).convert(x.element());
      return spread(widened(gradient) / count);
    };
    if (Tensor gradient = p.gradient(op.getNormalized())) {
      p.give(op.getInput(), [&] {
        Tensor dy = widened(gradient);
        Tensor centered = op.getCentered() ? dy - spread(dy.mean(axes)) : dy;
        Tensor along = spread((dy * y).mean(axes));
        return (centered - y * along) * spread(inverseDeviation(variance, epsilon));
      });
    }
    if (Tensor gradient = p.gradient(op.getMean()); gradient && op.getCentered())
      p.give(op.getInput(), [&] { return spreadEvenly(gradient); });
    if (Tensor gradient = p.gradient(op.getVariance()))
      p.give(op.getInput(), [&] { return (x - spread(mean)) * spreadEvenly(gradient * 2); });
  }
};

} // namespace

void attachCompositeRules(MLIRContext &context) {
  attachRules<CompositeRules, ActivationOp, SoftmaxOp, CrossEntropyOp, NormalizeOp>(context);
}

} // namespace gradc::graph
