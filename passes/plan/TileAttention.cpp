#include "dialects/graph/TargetFacts.h"
#include "passes/graph/rows/Unpacking.h"
#include "passes/plan/HiddenKeys.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/Spans.h"

using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_TILEATTENTION
#include "passes/plan/Passes.h.inc"

namespace {

/// Too few rows would not repay packing the keys.
constexpr int64_t fewestRows = 96;
/// The fewer queries a tile has, the more keys a causal mask hides from them all.
constexpr int64_t maskedRows = 64;
/// With fewer pieces than this, workers share each kernel instead.
constexpr int64_t enoughPieces = 4;

/// Results are assembled as [batch, position, head, channel], as the next layer reads them.
const Axes headsInside = {0, 2, 1, 3};

/// A worker's scores, of which backward holds three, fill a little over half of its cache.
int64_t scoresPerTile(const TargetFacts &target) { return target.cacheElements() * 3 / 16; }

bool isOfKeys(size_t operand) { return operand == 1 || operand == 2; }
bool isOfScores(size_t operand) { return operand >= 3 && operand <= 6; }

Tensors onOperands(Builder &b, mlir::Operation *op, llvm::ArrayRef<Tensor> operands) {
  auto shapes = llvm::map_to_vector(operands.take_front(op->getNumResults()),
                                    [](Tensor x) { return x.shape(); });
  if (mlir::isa<AttentionOp>(op))
    shapes[0].back() = operands[2].extent(3);
  return copyOnto(b, op, operands, shapes);
}

/// Takes some positions of all samples and heads at a time.
Tensors tileByPositions(mlir::Operation *op, int64_t mostScores) {
  Builder b(op->getLoc(), op);
  Shape scores = shapeOf(op->getOperand(3));
  AxisParts parts(
      scores[2], std::max(mostScores / maxElements({scores[0], scores[1], scores[3]}), fewestRows));
  return tile(b, TileLoop{"part", parts.count()}, /*parallel=*/false, [&](ShapeRef at) {
    Tensors operands;
    for (auto [i, whole] : llvm::enumerate(b.wrap(op->getOperands())))
      operands.push_back(isOfKeys(i) ? whole
                                     : whole.sliceAxis(2, parts.start(at[0]), parts.length(at[0])));
    Pieces pieces;
    for (auto [i, part] : llvm::enumerate(onOperands(b, op, operands)))
      pieces.push_back(isOfKeys(i)
                           ? Piece::summand(part)
                           : Piece{part, shapeOf(op->getResult(i)), {0, 0, parts.start(at[0]), 0}});
    return pieces;
  });
}

/// Some heads of one sample.
struct Heads {
  Dim sample, firstHead;
  /// The query, key and value, and the result's gradient if there is one.
  Tensors operands;
  /// Where the rows are packed, those tensors cover only these spans.
  std::optional<Span> queries, keys;
};

class Tiler {
public:
  Tiler(mlir::Operation *op, const TargetFacts &target)
      : b(op->getLoc(), op), op(op), scores(shapeOf(op->getOperand(3))),
        keyHeads(shapeOf(op->getOperand(1))[1]), group(floorDiv(scores[1], keyHeads)),
        skipsKeys(target.hostReadsMemory && scores[2].upper() > maskedRows && mayHideKeys(op)),
        mostRows(skipsKeys ? std::clamp(scores[2].upper() / 4, maskedRows, fewestRows)
                           : std::max(scoresPerTile(target) / scores[3].upper(), fewestRows)),
        parts(scores[2], mostRows) {
    if (Tensors packing = b.wrap(packingOf(op)); !packing.empty()) {
      querySpans.emplace(packing[0], packing[1], 1);
      keySpans.emplace(packing[2], packing[3], keysPerBlock);
    }
    if (skipsKeys)
      keyCounts = countKeys();
  }

  Tensors forward() {
    Shape whole = wholeOf(0);
    if (querySpans) {
      TileLoop loops[] = {{"sample", scores[0]}, {"head", scores[1]}};
      Tensors results = tile(b, loops, isParallel(scores[1]), [&](ShapeRef at) {
        Heads heads = headsAt(at[0], at[1], 1);
        return Pieces{heads.queries->pieceOf(inParts(heads)[0], whole, at[1])};
      });
      return {results[0].transpose(headsInside)};
    }
    TileLoop loops[] = {{"sample", scores[0]}, {"head", scores[1]}, {"part", parts.count()}};
    Tensors results = tile(b, loops, isParallel(scores[1] * parts.count()), [&](ShapeRef at) {
      Tensor piece = run(headsAt(at[0], at[1], 1), 0, at[2])[0].transpose(headsInside);
      return Pieces{{piece, whole, {at[0], parts.start(at[2]), at[1], 0}}};
    });
    return {results[0].transpose(headsInside)};
  }

  /// One worker takes all that adds to the gradients of a key head, and adds it up in order.
  Tensors backward() {
    TileLoop loops[] = {{"sample", scores[0]}, {"head", keyHeads}};
    Tensors results = tile(b, loops, isParallel(keyHeads), [&](ShapeRef at) {
      Heads heads = headsAt(at[0], at[1] * group, group);
      Pieces pieces;
      for (auto [i, sum] : llvm::enumerate(inParts(heads))) {
        Shape whole = wholeOf(i);
        Dim head = isOfKeys(i) ? at[1] : heads.firstHead;
        const std::optional<Span> &span = isOfKeys(i) ? heads.keys : heads.queries;
        if (span && isOfScores(i))
          sum = sum.pad({1, scores[2], group, scores[3]}, {0, span->first, 0, heads.keys->first},
                        Axes(4, 1));
        pieces.push_back(span && !isOfScores(i) ? span->pieceOf(sum, whole, head)
                                                : Piece{sum, whole, {at[0], 0, head, 0}});
      }
      return pieces;
    });
    return llvm::map_to_vector(results,
                               [](Tensor result) { return result.transpose(headsInside); });
  }

private:
  bool isParallel(const Dim &perSample) const {
    return (scores[0] * perSample).upper() >= enoughPieces;
  }

  Shape wholeOf(size_t result) const {
    return extentsAt(shapeOf(op->getResult(result)), headsInside);
  }

  /// How many keys each sample and part of the queries needs, from the start of its span.
  Tensor countKeys() {
    Tensor last = lastKeys(b, op);
    Shape shape = last.shape();
    Tensor most = b.dim(scores[3]);
    if (querySpans) {
      Tensor own = b.iota(shape, 1) + querySpans->firsts.broadcast(shape, 0);
      last = select(querySpans->rows >= 0, last, 0).gather(shape, own, {0, -1}) -
             keySpans->firsts.broadcast(shape, 0);
      most = keySpans->lengths.reshape({scores[0], 1});
    }
    Shape inParts = {scores[0], parts.count(), parts.start(1)};
    last = last.padOrCrop({inParts[0], inParts[1] * inParts[2]}, {0, 0})
               .reshape(inParts)
               .reduce(Combiner::Max, 2);
    return minimum((maximum(last, 0) / keysPerBlock + 1) * keysPerBlock, most);
  }

  Heads headsAt(const Dim &sample, const Dim &firstHead, const Dim &count) {
    Heads heads{sample, firstHead};
    if (querySpans) {
      heads.queries = querySpans->bind(sample, "queries");
      heads.keys = keySpans->bind(sample, "keys");
    }
    for (auto [i, whole] :
         llvm::enumerate(b.wrap(op->getOperands().drop_back(querySpans ? 4 : 0)))) {
      if (isOfScores(i))
        continue;
      const std::optional<Span> &span = isOfKeys(i) ? heads.keys : heads.queries;
      Dim head = isOfKeys(i) ? floorDiv(firstHead, group) : firstHead;
      Dim own = isOfKeys(i) ? 1 : count;
      heads.operands.push_back(span ? span->of(whole, head, own)
                                    : whole.slice({1, own, whole.extent(2), whole.extent(3)},
                                                  {sample, head, 0, 0}, Axes(4, 1)));
    }
    return heads;
  }

  AxisParts partsOf(const Heads &heads) const { return {heads.operands[0].extent(2), mostRows}; }

  /// All results for some heads that share their keys, with the heads inside.
  Tensors inParts(const Heads &heads) {
    Dim members = heads.operands[0].extent(1);
    Dim rows = heads.operands[0].extent(2);
    Dim keys = heads.operands[1].extent(2);
    TileLoop loops[] = {{"member", members}, {"part", partsOf(heads).count()}};
    return tile(b, loops, /*parallel=*/false, [&](ShapeRef at) {
      Pieces pieces;
      for (auto [i, result] : llvm::enumerate(run(heads, at[0], at[1]))) {
        Tensor value = result.transpose(headsInside);
        Dim width = isOfScores(i) ? keys : value.extent(3);
        pieces.push_back(
            isOfKeys(i)
                ? Piece{value, {1, keys, 1, width}, Shape(4), /*summed=*/true}
                : Piece{value, {1, rows, members, width}, {0, parts.start(at[1]), at[0], 0}});
      }
      return pieces;
    });
  }

  /// The same op on one part of one head's queries.
  Tensors run(const Heads &heads, const Dim &member, const Dim &part) {
    Dim start = parts.start(part);
    Dim rows = partsOf(heads).length(part);
    Dim keys = skipsKeys
                   ? bindCount(keyCounts, {heads.sample, part}, "seen", scores[3], keysPerBlock)
                   : heads.operands[1].extent(2);
    Tensors operands;
    for (auto [i, own] : llvm::enumerate(heads.operands))
      operands.push_back(
          isOfKeys(i) ? own.sliceAxis(2, 0, keys)
                      : own.slice({1, 1, rows, own.extent(3)}, {0, member, start, 0}, Axes(4, 1)));
    Shape shape = {1, 1, rows, keys};
    Shape starts = {heads.sample, heads.firstHead + member, start, 0};
    if (querySpans) {
      starts[2] += heads.queries->first;
      starts[3] = heads.keys->first;
    }
    Tensors masks = b.wrap(op->getOperands().slice(3, 4));
    for (Tensor &mask : masks)
      mask = mask.slice(shape, starts, Axes(4, 1));
    // A position without a row may see only keys outside the span, and its NaN would spread.
    if (querySpans && maskVariesAlong(op, 2)) {
      Tensor isThere = heads.queries->rows.sliceAxis(0, start, rows).broadcast(shape, 2) >= 0;
      for (size_t term : {0, 2})
        masks[term] = select(isThere, masks[term], 0);
    }
    operands.insert(operands.begin() + 3, masks.begin(), masks.end());
    return onOperands(b, op, operands);
  }

  Builder b;
  mlir::Operation *op;
  Shape scores;
  Dim keyHeads, group;
  bool skipsKeys;
  int64_t mostRows;
  AxisParts parts;
  std::optional<Spans> querySpans, keySpans;
  Tensor keyCounts;
};

struct TileAttention : impl::TileAttentionBase<TileAttention> {
  void runOnOperation() override {
    TargetFacts target = targetOf(getOperation());
    if (!target.hasWorkers &&
        mlir::failed(reportErrors(getOperation(), [&] { unpackAttention(getOperation()); })))
      return signalPassFailure();
    llvm::SmallVector<mlir::Operation *> ops;
    getOperation().walk([&](mlir::Operation *op) {
      if (mlir::isa<AttentionOp, AttentionGradOp>(op) &&
          maxElements(shapeOf(op->getOperand(3))) > 0)
        ops.push_back(op);
    });
    for (mlir::Operation *op : ops) {
      auto rewrite = [&] {
        if (!target.hasWorkers)
          return op->replaceAllUsesWith(valuesOf(tileByPositions(op, target.pieceElements())));
        Tiler tiler(op, target);
        op->replaceAllUsesWith(
            valuesOf(mlir::isa<AttentionOp>(op) ? tiler.forward() : tiler.backward()));
      };
      if (mlir::failed(reportErrors(op, rewrite)))
        return signalPassFailure();
      op->erase();
    }
  }
};

} // namespace
} // namespace gradc::plan
