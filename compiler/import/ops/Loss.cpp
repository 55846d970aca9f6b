// The losses that ONNX defines as ops.
#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// `lossAt` gives each sample's loss from its label, which is -1 where it is ignored.
Tensor labelledLoss(Node &n, Tensor scores, function_ref<Tensor(Tensor)> lossAt) {
  Shape samples = extentsAt(scores.shape(), otherAxes({1}, scores.rank()));
  Tensor labels = n.fit(n.indexInput(1), samples, n.describeInput(1));
  Tensor counts = n.has("ignore_index") ? notEqual(labels, n.b.dim(n.integer("ignore_index")))
                                        : n.b.splat(samples, 1, n.b.getI1Type());
  n.translator.noteIndexLimit(labels, scores.extent(1).lower());
  n.checkRange(select(counts, labels, 0), 0, scores.extent(1) - 1, n.describeInput(1));
  labels = select(counts, labels, -1);

  Tensor loss = select(counts, lossAt(labels), 0);
  Tensor weights = counts.convert(scores.element());
  if (n.hasInput(2)) {
    weights = select(
        counts, take(n.shapedInput(2, {scores.extent(1)}).convert(scores.element()), labels, 0), 0);
    loss = loss * weights;
  }
  StringRef reduction = n.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none")
    loss = reduction == "sum" ? loss.sum() : loss.sum() / weights.sum();
  return loss.convert(n.input(0).element());
}

Results negativeLogLikelihood(Node &n) {
  Tensor scores = widened(n.floatInput(0, 2));
  return labelledLoss(n, scores, [&](Tensor labels) {
    Axes axes = {0, -1};
    axes.append(axesFrom(1, labels.rank()));
    return -scores.gather(labels.shape(), labels, axes);
  });
}

Results softmaxCrossEntropy(Node &n) {
  Tensor scores = widened(n.floatInput(0, 2));
  return {labelledLoss(n, scores, [&](Tensor labels) { return crossEntropy(scores, labels, 1); }),
          softmax(n.input(0), 1, /*logarithm=*/true)};
}

} // namespace

OpRows lossOps() {
  return {
      {"NegativeLogLikelihoodLoss", 12, 3, negativeLogLikelihood},
      {"SoftmaxCrossEntropyLoss", 12, 3, softmaxCrossEntropy},
  };
}

} // namespace gradc::importer
