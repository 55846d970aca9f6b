#include "passes/plan/StreamClasses.h"

#include "dialects/graph/ComputedExtents.h"

#include <cfloat>

using namespace gradc::graph;

namespace gradc::plan {

StreamedClasses::StreamedClasses(const OutputLayer &layer, int64_t step, bool withGradient)
    : layer(layer) {
  Builder &b = layer.input.builder();
  Dim classes = layer.weight.extent(0);
  int64_t parts = ceilDiv(classes, step).constant();
  Tensor zeros = b.splat(layer.input.extent(0), 0, workingType(layer.input.element()));
  // Not minus infinity, which a part may hold nothing but.
  Tensors sums = {zeros.filled(zeros.element().isF64() ? -DBL_MAX : -FLT_MAX), zeros, zeros};
  if (withGradient)
    sums.push_back(widened(layer.input).filled(0));

  sums = b.loop(parts, sums, b.iota({parts}, 0), [&](llvm::ArrayRef<Tensor> before, auto number) {
    Dim first = bindIndex(number[0], "part_of_classes", parts) * step;
    Dim count = exactDiv(classes, step) ? step : min(classes - first, step);
    OutputLayer part{layer.input, layer.weight.sliceAxis(0, first, count),
                     layer.bias.sliceAxis(0, first, count), layer.labels - b.dim(first)};
    Tensor logits = part.logits();
    Shape shape = logits.shape();
    Tensor isLabel = isAtLabel(part.labels, shape, 1);
    Tensor top = maximum(before[0], logits.reduce(Combiner::Max, 1));
    Tensor kept = exp(before[0] - top);
    Tensor terms = select(isLabel, 0, exp(logits - top.unreduce(shape, 1)));
    Tensors next = {top, before[1] + select(isLabel, logits, 0).sum(1),
                    before[2] * kept + terms.sum(1)};
    if (withGradient)
      next.push_back(before[3] * kept.unreduce(before[3].shape(), 1) + part.inputGradient(terms));
    return next;
  });
  sums.resize(4);
  std::tie(largest, others, weighted) = std::tuple(sums[0], sums[2], sums[3]);
  // Without a label, any logit will do that keeps the sums finite.
  chosen = select(isClass(layer.labels, classes), sums[1], largest);
}

Tensor StreamedClasses::loss() const {
  return select(isClass(layer.labels, layer.weight.extent(0)), largest - chosen + log(total()), 0);
}

Tensor StreamedClasses::inputGradient(Tensor lossGradient) const {
  Shape shape = weighted.shape();
  Tensor ofLabel = widened(layer.weight.gather(shape, layer.labels.unreduce(shape, 1), {-1, 1}));
  Tensor factor =
      select(isClass(layer.labels, layer.weight.extent(0)), widened(lossGradient), 0) / total();
  return (weighted - others.unreduce(shape, 1) * ofLabel) * factor.unreduce(shape, 1);
}

} // namespace gradc::plan
