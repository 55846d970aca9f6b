// Dropout and sampling. The numbers follow from the step's key, so a seed attribute is unused.
#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

#include <numbers>

using namespace mlir;

namespace gradc::importer {
namespace {

/// In float32, from 0 to just below 1.
Tensor uniform(Node &n, ShapeRef shape) {
  return random(n.translator.freshRandomKey(), n.b.linearIndex(shape, allAxes(std::ssize(shape))));
}

Results dropout(Node &n) {
  Tensor x = n.floatInput(0);
  Type i1 = n.b.getI1Type();
  Type maskType = n.opset() < 10 ? x.element() : i1;
  DropoutMode mode = n.options().dropout;
  Tensor enabled = mode == DropoutMode::AsExported && n.hasInput(2) && !n.record.marks.trains
                       ? n.scalarInput(2)
                       : n.b.scalar(n.translator.drops(n.record), i1);
  Tensor ratio = n.hasInput(1) ? n.facts.simplify(n.scalarInput(1).convert(n.b.getF32Type()))
                               : n.b.scalar(n.real("ratio", 0.5), n.b.getF32Type());
  auto unchanged = [&] { return Tensors{x, n.b.splat(x.shape(), 1, maskType)}; };
  if (n.facts.uniform(enabled) == 0 || n.facts.uniform(ratio) == 0)
    return unchanged();
  double known = n.facts.uniform(ratio).value_or(0);
  expect(known >= 0 && known <= 1, "its ratio must be from 0 to 1");
  auto dropped = [&] {
    Tensor keep = uniform(n, x.shape()) >= ratio;
    Tensor scale =
        n.facts.simplify(select(ratio < 1, 1 / (1 - ratio.stopGradient()), 0).convert(x.element()));
    return Tensors{select(keep, x * scale, 0), keep.convert(maskType)};
  };
  // The mode is a branch of its own, which folds away when an entry point fixes it.
  auto ifEnabled = [&] {
    return n.facts.uniform(enabled) ? dropped() : n.b.branch(enabled, dropped, unchanged);
  };
  return n.b.branch(n.translator.isTraining(), ifEnabled, unchanged);
}

Tensor between(Node &n, ShapeRef shape) {
  return uniform(n, shape) * (n.real("high", 1) - n.real("low", 0)) + n.real("low", 0);
}

/// By the Box-Muller transform.
Tensor normal(Node &n, ShapeRef shape) {
  Tensor radius = sqrt(-2 * log(1 - uniform(n, shape)));
  Tensor angle = uniform(n, shape) * (2 * std::numbers::pi);
  return radius * unary(UnaryKind::Cos, angle) * n.real("scale", 1) + n.real("mean", 0);
}

template <Tensor (*Draw)(Node &, ShapeRef)>
Results ofShape(Node &n) {
  Axes extents = n.integers("shape");
  return Draw(n, Shape(extents.begin(), extents.end())).convert(n.type("dtype", n.b.getF32Type()));
}

template <Tensor (*Draw)(Node &, ShapeRef)>
Results like(Node &n) {
  return Draw(n, n.input(0).shape()).convert(n.type("dtype", n.input(0).element()));
}

Tensor bernoulli(Node &n, ShapeRef shape) {
  Tensor chance = widened(n.floatInput(0));
  return uniform(n, shape).convert(chance.element()) < chance;
}

Results multinomial(Node &n) {
  Tensor cumulative =
      softmax(n.floatInput(0, 2, 2).convert(n.b.getF32Type()), 1).scan(Combiner::Sum, 1);
  Dim last = cumulative.extent(1) - 1;
  Tensor draws = uniform(n, {cumulative.extent(0), n.positive("sample_size", 1), 1});
  Tensor passed =
      unsqueeze(cumulative, 1) <= draws * unsqueeze(cumulative.sliceAxis(1, last, 1), 1);
  return minimum(passed.convert(n.b.getI64Type()).sum(Axes{2}), n.b.dim(last))
      .convert(n.type("dtype", n.b.getI32Type()));
}

} // namespace

OpRows randomOps() {
  return {
      {"Bernoulli", 15, 1, like<bernoulli>},      {"Dropout", 7, 3, dropout},
      {"Multinomial", 7, 1, multinomial},         {"RandomNormal", 1, 0, ofShape<normal>},
      {"RandomNormalLike", 1, 1, like<normal>},   {"RandomUniform", 1, 0, ofShape<between>},
      {"RandomUniformLike", 1, 1, like<between>},
  };
}

} // namespace gradc::importer
