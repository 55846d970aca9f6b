#include "passes/graph/Contrastive.h"

using namespace mlir;

namespace gradc::graph {

Tensor pooled(Tensor hidden, Tensor mask, Pooling pooling) {
  Shape shape = extentsAt(hidden.shape(), {0, 2});
  if (pooling == Pooling::First)
    return hidden.sliceAxis(1, 0, 1).reshape(shape);
  if (!mask)
    return hidden.mean(1);
  Tensor weights = mask.convert(hidden.element());
  return (hidden * weights.broadcast(hidden.shape(), {0, 1})).sum(1) /
         maximum(weights.sum(1), 1).broadcast(shape, 0);
}

Tensor contrastive(Tensor embeddings, const LossOptions &options) {
  Builder &b = embeddings.builder();
  Dim rows = embeddings.extent(0);
  if (rows.upper() < 4 || mod(rows, 2) == 1)
    throw Error("--loss contrastive takes batches of pairs, two rows for each and at least two "
                "pairs, but the batch has " +
                std::to_string(rows.upper()) + "; compile with --batch 1..32, for example");
  if (mod(rows, 2) != 0) {
    b.check(equal(b.dim(mod(rows, 2)), 0), b.dim(rows),
            "the contrastive loss takes two rows for each pair, but the batch has {}");
    std::prev(b.getInsertionPoint())->setAttr(lossCheckMark, b.getUnitAttr());
  }
  // As PyTorch's normalize, which keeps a vector of zeros finite.
  constexpr double leastSquares = 1e-24;
  Tensor lengths = sqrt(maximum((embeddings * embeddings).sum(1), leastSquares));
  Tensor units = embeddings / lengths.broadcast(embeddings.shape(), 0);
  Dim pairs = floorDiv(rows, 2);
  Tensor scores = contract(units.sliceAxis(0, 0, pairs, 2), {0, 2},
                           units.sliceAxis(0, min(rows, 1), pairs, 2), {1, 2}, {0, 1}) /
                  options.temperature;
  Tensor own = b.iota({pairs}, 0);
  Tensor losses = crossEntropy(scores, own, 1);
  return options.isSymmetric ? (losses + crossEntropy(scores, own, 0)) / 2 : losses;
}

} // namespace gradc::graph
