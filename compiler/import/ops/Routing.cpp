#include "compiler/import/ops/Routing.h"

#include "compiler/import/ops/Common.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// Each expert's place among a token's logits, with 0 for the largest. Of equal ones, ONNX Runtime
/// takes the last first.
Tensor ranksOf(Tensor logits) {
  Tensor rising = logits.stopGradient().sortIndices(1, false).sortIndices(1, false);
  return logits.builder().dim(logits.extent(1) - 1) - rising;
}

/// PhiMoE's router. Each of two experts in turn gets its softmax among those that are left, and
/// whose logits are close to its own.
Tensor sparseShares(Tensor logits, Tensor ranks) {
  constexpr double closeness = 0.02;
  auto inTurn = [&](int turn) {
    Tensor left = select(ranks >= turn, logits, -infinity);
    Tensor best = left.reduce(Combiner::Max, 1).unreduce(logits.shape(), 1);
    return softmax(select(best - logits > closeness * maximum(abs(logits), best), -infinity, left),
                   1);
  };
  return select(equal(ranks, 0), inTurn(0), inTurn(1));
}

} // namespace

Routing route(Node &n, Tensor logits, Tensor shares) {
  int64_t k = n.positive("k", 1);
  n.require(logits.extent(1) - k, "k is more than the number of experts");
  Tensor ranks = ranksOf(logits);
  Tensor isChosen = ranks < n.b.dim(k);
  if (n.flag("use_sparse_mixer")) {
    expect(k == 2 && !shares, "use_sparse_mixer needs k = 2, and takes no router_weights");
    return {isChosen, sparseShares(logits, ranks)};
  }
  bool normalizes = n.flag("normalize_routing_weights");
  if (!shares)
    return {isChosen, softmax(normalizes ? select(isChosen, logits, -infinity) : logits, 1)};
  if (!normalizes)
    return {isChosen, shares};
  Tensor total = select(isChosen, shares, 0).sum(Axes{1});
  return {isChosen, shares / select(equal(total, 0), 1, total).unreduce(shares.shape(), 1)};
}

} // namespace gradc::importer
