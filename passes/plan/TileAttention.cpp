#include "dialects/graph/TargetFacts.h"
#include "passes/plan/HiddenKeys.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"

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

/// The queries of one sample and head, for some positions.
struct Tile {
  Dim sample, keyHead, head, start, rows, keys;
};

class Tiler {
public:
  Tiler(mlir::Operation *op, const TargetFacts &target)
      : b(op->getLoc(), op), op(op), query(shapeOf(op->getOperand(0))),
        key(shapeOf(op->getOperand(1))), group(floorDiv(query[1], key[1])),
        blocks(llvm::divideCeilSigned(key[2].upper(), keysPerBlock)),
        skipsKeys(target.hostReadsMemory && query[2].upper() > maskedRows && mayHideKeys(op)),
        parts(query[2], skipsKeys ? std::clamp(query[2].upper() / 4, maskedRows, fewestRows)
                                  : std::max(scoresPerTile(target) / key[2].upper(), fewestRows)) {
    if (skipsKeys)
      hidden = hiddenBlocks(b, op, parts, blocks);
  }

  Tensors forward() {
    Shape whole = extentsAt(shapeOf(op->getResult(0)), headsInside);
    TileLoop loops[] = {{"sample", query[0]}, {"head", query[1]}, {"part", parts.count()}};
    auto body = [&](ShapeRef at) {
      Tile tile = tileAt(at[0], floorDiv(at[1], group), at[1], at.drop_front(2));
      return Pieces{
          {run(tile)[0].transpose(headsInside), whole, {tile.sample, tile.start, tile.head, 0}}};
    };
    std::optional<TileTable> table;
    if (skipsKeys)
      table = tableOf(hidden.broadcast({query[0], query[1], parts.count()}, {0, 2}));
    return {tile(b, loops, isParallel(query[1] * parts.count()), body, table)[0].transpose(
        headsInside)};
  }

  /// One worker takes all that adds to the gradients of a key head, and adds it up in order.
  Tensors backward() {
    TileLoop loops[] = {{"sample", query[0]}, {"head", key[1]}};
    Tensors results = tile(b, loops, isParallel(key[1]), [&](ShapeRef at) {
      Tensors sums = backwardOfKeyHead(at[0], at[1]);
      auto piece = [&](size_t i, const Dim &head) {
        return Piece{
            sums[i], extentsAt(shapeOf(op->getResult(i)), headsInside), {at[0], 0, head, 0}};
      };
      return Pieces{piece(0, at[1] * group), piece(1, at[1]), piece(2, at[1]),
                    piece(3, at[1] * group)};
    });
    return llvm::map_to_vector(results,
                               [](Tensor result) { return result.transpose(headsInside); });
  }

private:
  bool isParallel(const Dim &perSample) const {
    return (query[0] * perSample).upper() >= enoughPieces;
  }

  TileTable tableOf(Tensor values) const { return {{"hidden", blocks}, values}; }

  /// `rest` is the part, and then any number of hidden blocks.
  Tile tileAt(const Dim &sample, const Dim &keyHead, const Dim &head, ShapeRef rest) const {
    Dim keys = skipsKeys ? min(key[2], (blocks - rest[1]) * keysPerBlock) : key[2];
    return {sample, keyHead, head, parts.start(rest[0]), parts.length(rest[0]), keys};
  }

  Tensors backwardOfKeyHead(const Dim &sample, const Dim &keyHead) {
    TileLoop loops[] = {{"member", group}, {"part", parts.count()}};
    auto body = [&](ShapeRef at) {
      Tile tile = tileAt(sample, keyHead, keyHead * group + at[0], at.drop_front());
      Pieces pieces;
      for (auto [i, gradient] : llvm::enumerate(run(tile))) {
        Tensor value = gradient.transpose(headsInside);
        Dim width = shapeOf(op->getResult(i))[3];
        pieces.push_back(
            isOfKeys(i) ? Piece{value, {1, key[2], 1, width}, Shape(4), /*summed=*/true}
                        : Piece{value, {1, query[2], group, width}, {0, tile.start, at[0], 0}});
      }
      return pieces;
    };
    std::optional<TileTable> table;
    if (skipsKeys)
      table = tableOf(hidden.sliceAxis(0, sample, 1)
                          .reshape(parts.count())
                          .broadcast({group, parts.count()}, 1));
    return tile(b, loops, /*parallel=*/false, body, table);
  }

  /// The same op on one tile.
  Tensors run(const Tile &tile) {
    Tensors operands;
    for (auto [i, whole] : llvm::enumerate(b.wrap(op->getOperands()))) {
      bool ofKeys = isOfKeys(i);
      operands.push_back(whole.slice(
          {1, 1, ofKeys ? tile.keys : tile.rows, isOfScores(i) ? tile.keys : whole.extent(3)},
          {tile.sample, ofKeys ? tile.keyHead : tile.head, ofKeys ? 0 : tile.start, 0},
          Axes(4, 1)));
    }
    return onOperands(b, op, operands);
  }

  Builder b;
  mlir::Operation *op;
  Shape query, key;
  Dim group;
  int64_t blocks;
  bool skipsKeys;
  AxisParts parts;
  Tensor hidden;
};

struct TileAttention : impl::TileAttentionBase<TileAttention> {
  void runOnOperation() override {
    TargetFacts target = targetOf(getOperation());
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
