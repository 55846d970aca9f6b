// Norms.
#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"
#include "dialects/graph/Roles.h"

using namespace mlir;

namespace gradc::importer {
namespace {

double epsilonOf(Node &n, double fallback = 1e-5) { return n.real("epsilon", fallback); }

/// Scales and shifts along one axis.
Tensor affine(Node &n, Tensor x, size_t scale, size_t bias, int64_t axis) {
  return addBias(n, x * alongAxis(n, scale, x.shape(), axis).convert(x.element()), bias, axis);
}

/// A statistic with an extent of 1 for each axis that it covers.
Tensor kept(Tensor statistic, Tensor x, AxesRef axes) {
  Shape shape = x.shape();
  for (int64_t axis : axes)
    shape[axis] = 1;
  return statistic.reshape(shape);
}

/// The result, the mean and the inverse deviation. The scale is an input, and so may be the bias.
Tensors layerNormOf(Node &n, Tensor x, bool centered, size_t scale, size_t bias, double epsilon) {
  Axes axes = axesFrom(n.axis(x.rank(), -1), x.rank());
  Normalized norm = normalize(widened(x), axes, epsilon, centered);
  Type element = n.input(scale).element();
  Tensor y = norm.normalized.convert(element) * n.stretch(n.input(scale), x.shape());
  if (n.hasInput(bias))
    y = y + n.stretch(n.input(bias), x.shape());
  Type stash = n.type("stash_type", n.b.getF32Type());
  return {y, kept(norm.mean, x, axes).convert(stash),
          kept(1 / sqrt(norm.variance + epsilon), x, axes).convert(stash)};
}

Results layerNorm(Node &n) { return layerNormOf(n, n.floatInput(0), true, 1, 2, epsilonOf(n)); }

Results rmsNorm(Node &n) {
  Tensors results = layerNormOf(n, n.floatInput(0), false, 1, 2, epsilonOf(n));
  return {results[0], results[2]};
}

template <bool Centered>
Results skipLayerNorm(Node &n) {
  Tensor x = n.floatInput(0, 1);
  Tensor sum = addBias(n, x + n.stretch(n.input(1), x.shape()), Centered ? 4 : 3, x.rank() - 1);
  Tensors results = layerNormOf(n, sum, Centered, 2, Centered ? 3 : 4, epsilonOf(n, 1e-12));
  results.push_back(sum);
  return results;
}

Results embedLayerNorm(Node &n) {
  Shape tokens = n.input(0, 2, 2).shape();
  Dim width = n.floatInput(2, 2, 2).extent(1);
  auto lookUp = [&](size_t table, size_t input) {
    Tensor rows = n.shapedInput(table, {n.input(table).extent(0), width});
    Tensor ids = n.hasInput(input) ? n.indexInput(input) : n.b.iota({tokens[1]}, 0);
    return n.stretch(take(rows, n.checkedIndices(ids, rows.extent(0), input, false), 0),
                     joined(tokens, width));
  };
  Tensor sum = lookUp(2, 0);
  sum = sum + lookUp(3, 8);
  if (n.hasInput(1))
    sum = sum + lookUp(4, 1);
  Tensor lengths = n.hasInput(7)
                       ? equal(n.shapedInput(7, tokens), 1).convert(n.b.getI32Type()).sum(Axes{1})
                       : n.b.splat({tokens[0]}, 0, n.b.getI32Type());
  return {layerNormOf(n, sum, true, 5, 6, epsilonOf(n, 1e-12))[0], lengths, sum};
}

Results batchNorm(Node &n) {
  Tensor x = n.floatInput(0, 1);
  Shape original = x.shape();
  // Without `spatial`, each element of a sample has statistics of its own.
  if (x.rank() == 1 || !n.flag("spatial", true))
    x = x.reshape({original[0], product(ShapeRef(original).drop_front())});
  auto vector = [&](size_t input) {
    Tensor values = n.floatInput(input);
    return n.fit(values.reshape({product(values.shape())}), {x.extent(1)}, n.describeInput(input));
  };
  Tensor wide = widened(x);
  auto spread = [&](Tensor values) {
    return values.convert(wide.element()).broadcast(x.shape(), {1});
  };
  Tensor scale = vector(1);
  Tensor bias = vector(2);
  Tensor mean = vector(3);
  Tensor variance = vector(4);
  double epsilon = epsilonOf(n);

  auto stored = [&] {
    Tensor factor =
        scale.convert(wide.element()) / sqrt(variance.convert(wide.element()) + epsilon);
    return Tensors{(wide - spread(mean)) * spread(factor) + spread(bias), mean, variance, mean,
                   variance};
  };
  auto measured = [&] {
    Axes axes = otherAxes({1}, x.rank());
    Normalized norm = normalize(wide, axes, epsilon, /*centered=*/true);
    Tensor biased = norm.variance;
    if (Dim samples = product(extentsAt(x.shape(), axes));
        n.options().unbiasedRunningVariance.value_or(n.translator.model.fromPyTorch()))
      norm.variance = norm.variance * count(samples, wide) / count(max(samples - 1, 1), wide);
    double momentum = n.real("momentum", 0.9);
    auto blend = [&](Tensor running, Tensor batch) {
      return (running.convert(wide.element()) * momentum + batch * (1 - momentum))
          .convert(running.element());
    };
    return Tensors{norm.normalized * spread(scale) + spread(bias), blend(mean, norm.mean),
                   blend(variance, norm.variance), norm.mean.convert(mean.element()),
                   biased.convert(variance.element())};
  };

  BatchNormMode mode = n.options().batchNorm;
  const Marks &marks = n.record.marks;
  // The marks have its value. This refuses one that is no integer.
  (void)n.flag("training_mode");
  bool trains = marks.usesBatchStatistics ||
                (mode == BatchNormMode::AsExported ? marks.trains.value_or(false)
                                                   : mode == BatchNormMode::Train);
  bool hasState =
      !marks.usesBatchStatistics && n.translator.model.values[n.record.input(3)].isStored();
  Tensors results;
  // Statistics that are inputs belong to the caller, and the node then means what ONNX says.
  if (trains && hasState)
    results = n.b.branch(n.translator.isTraining(), measured, stored);
  else
    results = trains ? measured() : stored();
  for (size_t input : {3, 4}) {
    Tensor &next = results[input - 2] = results[input - 2].reshape(n.input(input).shape());
    if (trains && n.translator.canUpdate(n.record.input(input)))
      n.translator.update(n.record.input(input), next);
    else
      expect(!trains || !hasState,
             "its running statistics cannot be updated, because they are constants or it is inside "
             "a branch or loop; give --batch-norm frozen");
  }
  if (trains && product(spatial(x)) == 1)
    n.translator.body().getParentOp()->getParentOp()->setAttr(graph::role::needsTwoSamples,
                                                              n.b.getUnitAttr());
  results[0] = results[0].convert(x.element()).reshape(original);
  // The older form also gives the batch's own statistics.
  results.truncate(n.opset() < 14 ? 5 : 3);
  return results;
}

Results instanceNorm(Node &n) {
  Tensor x = n.floatInput(0, 2);
  Tensor y = normalize(widened(x), axesFrom(2, x.rank()), epsilonOf(n), true).normalized;
  return affine(n, y, 1, 2, 1).convert(x.element());
}

Tensor groupNormOf(Node &n, Tensor x, int64_t groups, bool scalesGroups) {
  Shape grouped =
      joined({x.extent(0), groups, n.divide(x.extent(1), groups, "the channels")}, spatial(x));
  Tensor y = normalize(widened(x).reshape(grouped), axesFrom(2, x.rank() + 1), epsilonOf(n), true)
                 .normalized;
  return affine(n, scalesGroups ? y : y.reshape(x.shape()), 1, 2, 1)
      .reshape(x.shape())
      .convert(x.element());
}

Results groupNorm(Node &n) {
  int64_t groups = n.positive("num_groups");
  // Opset 18 has a scale for each group, though some exporters wrote one for each channel.
  return groupNormOf(n, n.floatInput(0, 2), groups,
                     n.opset() < 21 && n.input(1).shape() == Shape{groups});
}

Results fusedGroupNorm(Node &n) {
  Tensor x = n.floatInput(0, 2);
  int64_t channels = n.flag("channels_last", true) ? x.rank() - 1 : 1;
  Tensor y =
      groupNormOf(n, x.moveAxis(channels, 1), n.positive("groups"), false).moveAxis(1, channels);
  return n.flag("activation") ? activation(Activation::Silu, y) : y;
}

Results meanVarianceNorm(Node &n) {
  Tensor x = widened(n.floatInput(0));
  Axes axes = normalizeAxes(n.has("axes") ? n.integers("axes") : Axes{0, 2, 3}, x.rank());
  if (axes.empty())
    axes = allAxes(x.rank());
  Tensor centered = x - kept(x.mean(axes), x, axes);
  Tensor deviation = root((centered * centered).mean(axes), 2) + epsilonOf(n, 1e-9);
  return (centered / kept(deviation, x, axes)).convert(n.input(0).element());
}

Results lpNorm(Node &n) {
  Tensor x = widened(n.floatInput(0));
  int64_t axis = n.axis(x.rank(), -1);
  auto p = static_cast<double>(n.positive("p", 2));
  auto nonZero = [&](Tensor divisor) {
    return kept(select(equal(divisor, 0), 1, divisor), x, axis);
  };
  // The result does not depend on this scale, which keeps the powers from overflowing.
  Tensor largest = abs(x).reduce(Combiner::Max, axis).stopGradient();
  x = x / nonZero(select(largest < infinity, largest, 0));
  return (x / nonZero(root(absPower(x, p).sum(axis), p))).convert(n.input(0).element());
}

Results lrn(Node &n) {
  Tensor x = widened(n.floatInput(0, 2));
  int64_t size = n.positive("size");
  int64_t last = x.rank() - 1;
  Tensor energy =
      (x * x)
          .moveAxis(1, last)
          .windowReduce(Combiner::Sum, {x.extent(1)}, size, {{1}, {1}, {(size - 1) / 2}})
          .moveAxis(last, 1);
  Tensor base = energy * (n.real("alpha", 1e-4) / static_cast<double>(size)) + n.real("bias", 1);
  return (x / power(base, n.real("beta", 0.75))).convert(n.input(0).element());
}

} // namespace

OpRows normalizationOps() {
  return {
      {"BatchNormalization", 7, 5, batchNorm},
      {"EmbedLayerNormalization", 1, 9, embedLayerNorm, microsoft},
      {"GroupNorm", 1, 3, fusedGroupNorm, microsoft},
      {"GroupNormalization", 18, 3, groupNorm},
      {"InstanceNormalization", 6, 3, instanceNorm},
      {"LRN", 1, 1, lrn},
      // ONNX Runtime writes its layer norms into the standard domain, at any opset.
      {"LayerNormalization", 1, 3, layerNorm},
      {"LpNormalization", 1, 1, lpNorm},
      {"MeanVarianceNormalization", 9, 1, meanVarianceNorm},
      {"RMSNormalization", 23, 2, rmsNorm},
      {"SimplifiedLayerNormalization", 1, 2, rmsNorm},
      {"SimplifiedLayerNormalization", 1, 2, rmsNorm, microsoft},
      {"SkipLayerNormalization", 1, 5, skipLayerNorm<true>, microsoft},
      {"SkipSimplifiedLayerNormalization", 1, 4, skipLayerNorm<false>, microsoft},
  };
}

} // namespace gradc::importer
