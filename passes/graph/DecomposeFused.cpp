// These formulas are the code that runs on each tile, so each pass over the scores counts.
#include "passes/graph/DecomposeFused.h"

#include "passes/graph/OutputLayer.h"

#include <cmath>

using namespace mlir;

namespace gradc::graph {
namespace {

Tensors decompose(ScaledSumOp op, Builder &b) {
  Tensor sum;
  for (auto [input, scale] : llvm::zip(op.getInputs(), op.getScales())) {
    Tensor term = widened(b(input)) * scale;
    sum = sum ? sum + term : term;
  }
  return {sum};
}

Tensors decompose(BatchScaleOp op, Builder &b) {
  Tensor x = widened(b(op.getInput()));
  return llvm::map_to_vector(op.getScales(), [&](double scale) { return x * scale; });
}

/// The products of attention. A group of query heads shares its keys without a copy of them.
class HeadProducts {
public:
  HeadProducts(Tensor query, Tensor key) : heads(query.extent(1)), groups(key.extent(1)) {}

  /// [B, H, S, X] by [B, G, T, X] to [B, H, S, T].
  Tensor overWidth(Tensor x, Tensor keys) const {
    return merged(contract(split(x), ofQueries(Width), keys, ofKeys, ofQueries(Key)));
  }
  /// [B, H, S, T] by [B, G, T, X] to [B, H, S, X].
  Tensor overKeys(Tensor scores, Tensor keys) const {
    return merged(contract(split(scores), ofQueries(Key), keys, ofKeys, ofQueries(Width)));
  }
  /// [B, H, S, T] by [B, H, S, X] to [B, G, T, X].
  Tensor overQueries(Tensor scores, Tensor x) const {
    return contract(split(scores), ofQueries(Key), split(x), ofQueries(Width), ofKeys);
  }

private:
  enum Letter : uint8_t { Batch, Group, Member, Query, Key, Width };
  static constexpr int64_t ofKeys[] = {Batch, Group, Key, Width};

  Axes ofQueries(Letter last) const {
    return heads == groups ? Axes{Batch, Group, Query, last}
                           : Axes{Batch, Group, Member, Query, last};
  }
  Tensor split(Tensor x) const {
    if (heads == groups)
      return x;
    return x.reshape({x.extent(0), groups, floorDiv(heads, groups), x.extent(2), x.extent(3)});
  }
  Tensor merged(Tensor x) const {
    return heads == groups ? x : x.reshape({x.extent(0), heads, x.extent(3), x.extent(4)});
  }

  Dim heads, groups;
};

Tensor alongRows(Tensor statistic, Tensor like) { return statistic.unreduce(like.shape(), 3); }

/// A softmax that is not yet divided by its sum. That is cheaper to do to the narrower tensors.
struct AttentionTerms {
  template <typename Op>
  AttentionTerms(Op op, Builder &b)
      : query(widened(b(op.getQuery()))), key(widened(b(op.getKey()))),
        value(widened(b(op.getValue()))), products(query, key),
        scale(op.getScale().convertToDouble()) {
    Tensor scores = products.overWidth(query, key) * scale + widened(b(op.getBias()));
    scores = select(b(op.getAllowed()), scores, widened(b(op.getFill())));
    Tensor largest = alongRows(scores.reduce(Combiner::Max, 3), scores);
    exponentials = exp(scores - largest);
    if (op.getGuarded())
      exponentials = select(abs(largest) < HUGE_VAL, exponentials, 0);
    Tensor keep = widened(b(op.getKeep()));
    weights = select(equal(keep, 0), 0, exponentials * keep);
    Tensor sum = exponentials.sum(3);
    inverseSum = select(sum > 0, 1 / sum, 0);
  }

  Tensor query, key, value;
  HeadProducts products;
  double scale;
  Tensor exponentials, weights, inverseSum;
};

Tensors decompose(MoveRowsOp op, Builder &b) {
  return {takeRows(b(op.getInput()), 0, b(op.getSources()))};
}

Tensors decompose(AttentionOp op, Builder &b) {
  AttentionTerms terms(op, b);
  Tensor sum = terms.products.overKeys(terms.weights, terms.value);
  return {sum * alongRows(terms.inverseSum, sum)};
}

Tensors decompose(AttentionGradOp op, Builder &b) {
  Tensor dy = widened(b(op.getResultGradient()));
  // This product comes first, so that all the work on the rows can be one kernel.
  Tensor byWeight = HeadProducts(dy, b(op.getKey())).overWidth(dy, widened(b(op.getValue())));
  AttentionTerms terms(op, b);
  Tensor shares = terms.weights * byWeight;
  Tensor total = alongRows(shares.sum(3) * terms.inverseSum, shares);
  Tensor slope = (shares - terms.exponentials * total) * alongRows(terms.inverseSum, shares);
  slope = select(b(op.getAllowed()), slope, 0);
  return {terms.products.overKeys(slope, terms.key) * terms.scale,
          terms.products.overQueries(slope, terms.query) * terms.scale,
          terms.products.overQueries(terms.weights, dy * alongRows(terms.inverseSum, dy)), slope};
}

Tensors decompose(LinearCrossEntropyOp op, Builder &b) {
  return {OutputLayer::of(b.wrap(op->getOperands())).loss()};
}

Tensors decompose(LinearCrossEntropyGradOp op, Builder &b) {
  OutputLayer layer = OutputLayer::of(b.wrap(op->getOperands()));
  return layer.gradients(layer.slope(b(op.getLossGradient())));
}

Tensors decompose(EmbeddingOp op, Builder &b) {
  Shape shape = shapeOf(op);
  return {b(op.getTable()).gather(shape, b(op.getIndices()).broadcast(shape, 0), {-1, 1})};
}

Tensors decompose(EmbeddingGradOp op, Builder &b) {
  Tensor dy = widened(b(op.getResultGradient()));
  Tensor indices = b(op.getIndices());
  Shape table = shapeOf(op);
  if (op.getScaleByFrequency()) {
    Tensor ones = b.splat(indices.shape(), 1, b.getI64Type());
    Tensor counts = b.splat(table[0], 0, ones.element()).scatter(Combiner::Sum, ones, indices, -1);
    dy = dy /
         counts.gather(ones.shape(), indices, -1).convert(dy.element()).broadcast(dy.shape(), 0);
  }
  Tensor rows = indices.broadcast(dy.shape(), 0);
  if (op.getPaddingIndex() >= 0)
    dy = select(equal(rows, b.dim(op.getPaddingIndex())), 0, dy);
  return {b.splat(table, 0, dy.element()).scatter(Combiner::Sum, dy, rows, {-1, 1})};
}

} // namespace

Tensors decomposeFused(Operation *op, Builder &b) {
  return TypeSwitch<Operation *, Tensors>(op)
      .Case<ScaledSumOp, BatchScaleOp, AttentionOp, AttentionGradOp, LinearCrossEntropyOp,
            LinearCrossEntropyGradOp, EmbeddingOp, EmbeddingGradOp, MoveRowsOp>(
          [&](auto typed) { return decompose(typed, b); })
      .Default(Tensors());
}

} // namespace gradc::graph
