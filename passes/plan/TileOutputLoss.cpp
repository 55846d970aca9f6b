#include "passes/graph/Formulas.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"

#include <llvm/ADT/SetVector.h>

#include <cfloat>
#include <cmath>

using namespace gradc::graph;
using mlir::Operation;

namespace gradc::plan {

#define GEN_PASS_DEF_TILEOUTPUTLOSS
#include "passes/plan/Passes.h.inc"

namespace {

/// Each chunk streams the whole weight and its gradient, which takes this many rows to repay.
constexpr int64_t fewestRows = 128;
/// About how many logits a chunk has.
struct ChunkSizes {
  int64_t ofRows;
  /// 0 where the weight's gradient is always summed over chunks of rows.
  int64_t ofClasses;
};
/// Those of a chunk of classes stay in the core's cache.
constexpr ChunkSizes cpuChunks{int64_t{1} << 21, int64_t{1} << 18};
/// A device's products add to that sum in place.
constexpr ChunkSizes deviceChunks{int64_t{1} << 27, 0};
/// Summing the weight's gradient over the chunks saves a product, but takes a buffer of the
/// weight's size. From this many rows for each feature, that is small beside the logits.
constexpr int64_t rowsPerFeature = 4;
/// Below that, the slopes of some rows save their part of the product. They take half the weight's
/// memory, within these numbers of chunks, and are never those of all rows.
constexpr int64_t fewestKeptChunks = 2, mostKeptChunks = 3;

/// This many classes take a multiple of 16 bytes in any type.
constexpr int64_t alignment = 8;

/// Moves `loss`, and whatever needs it sooner, to just before and after `gradient`. Returns false
/// and changes nothing if the gradient or something with an effect on order needs the loss.
bool sinkTo(LinearCrossEntropyOp loss, LinearCrossEntropyGradOp gradient) {
  if (loss->getBlock() != gradient->getBlock() || !loss->isBeforeInBlock(gradient))
    return false;
  llvm::SetVector<Operation *> moved;
  auto needsLoss = [&](Operation *op) {
    return op
        ->walk([&](Operation *inner) {
          bool needs = llvm::any_of(inner->getOperands(), [&](mlir::Value value) {
            return value == loss || moved.contains(value.getDefiningOp());
          });
          return needs ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
        })
        .wasInterrupted();
  };
  for (Operation *op = loss->getNextNode(); op != gradient; op = op->getNextNode()) {
    if (mlir::isa<CutOp>(op))
      return false;
    if (needsLoss(op))
      moved.insert(op);
  }
  if (needsLoss(gradient))
    return false;
  loss->moveBefore(gradient);
  for (Operation *op : llvm::reverse(moved))
    op->moveAfter(gradient);
  return true;
}

/// Replaces either op, or both if they are neighbours, by loops over chunks of rows.
class OutputLossTiler {
public:
  OutputLossTiler(LinearCrossEntropyOp loss, LinearCrossEntropyGradOp gradient, ChunkSizes sizes)
      : loss(loss), gradient(gradient), last(gradient ? gradient : loss.getOperation()),
        b(last->getLoc(), last), operands(b.wrap(last->getOperands())),
        rows(operands[Input].extent(0)), classes(operands[Weight].extent(0)), sizes(sizes),
        chunkRows(std::max(sizes.ofRows / std::max<int64_t>(classes.upper(), 1), fewestRows)) {}

  /// A row of logits may not stay in a device's cache for the three passes of a softmax, so each
  /// segment of it gets statistics of its own. Those of 0 classes stand for whole rows.
  static int64_t segmentFor(const Dim &count) {
    constexpr int64_t longRow = 8192, shortest = 128, longest = 2048;
    for (int64_t length = longest; count.upper() >= longRow && length >= shortest;
         length -= alignment)
      if (exactDiv(count, length))
        return length;
    return 0;
  }

  /// Adds classes that never occur, so that rows of logits are aligned and split into segments. A
  /// weight that is computed is left alone, since padding would store it.
  void alignClasses() {
    constexpr int64_t fewClasses = 64;
    segment = segmentFor(classes);
    int64_t multiple =
        segment == 0 && segmentFor(ceilDiv(classes, 256) * 256) != 0 ? 256 : alignment;
    Operation *source = operands[Weight].value().getDefiningOp();
    while (source && isView(source))
      source = source->getOperand(0).getDefiningOp();
    if (!mlir::isa_and_nonnull<ReadOp>(source) || !classes.isStatic() ||
        classes.constant() < fewClasses || classes.constant() % multiple == 0)
      return;
    operands[Labels] = select(isClass(operands[Labels], classes), operands[Labels], -1);
    classes = ceilDiv(classes, multiple) * multiple;
    segment = segmentFor(classes);
    operands[Weight] = operands[Weight].padOrCrop({classes, operands[Weight].extent(1)}, {0, 0});
    operands[Bias] =
        operands[Bias].padOrCrop(classes, Dim(0), b.scalar(-HUGE_VAL, operands[Bias].element()));
  }

  void replace() {
    bool byClasses = sizes.ofClasses != 0 && gradient &&
                     !gradient.getWeightGradient().use_empty() && rows.upper() > chunkRows &&
                     rows.upper() < rowsPerFeature * operands[Input].extent(1).upper();
    byClasses ? replaceByClasses() : replaceByRows();
    for (Operation *op : {loss.getOperation(), gradient.getOperation()})
      if (op)
        op->erase();
  }

private:
  enum Role : uint8_t { Input, Weight, Bias, Labels, LossGradient };

  /// Some consecutive rows.
  struct Span {
    Dim first, count;
  };

  Tensors operandsOf(const Span &span) const {
    Tensors own = operands;
    for (auto [role, operand] : llvm::enumerate(own))
      if (role != Weight && role != Bias)
        operand = operand.sliceAxis(0, span.first, span.count);
    return own;
  }

  /// The results of `body` have a row for each sample, except the last `sums`, which are added up.
  Tensors inChunks(const Span &span, int64_t mostRows, size_t sums,
                   llvm::function_ref<Tensors(Tensors)> body) {
    AxisParts parts(span.count, mostRows);
    return tile(b, TileLoop{"part", parts.count()}, /*parallel=*/false, [&](ShapeRef at) {
      Dim start = parts.start(at[0]);
      Tensors results = body(operandsOf({span.first + start, parts.length(at[0])}));
      Pieces pieces = llvm::map_to_vector(results, Piece::summand);
      for (Piece &piece : llvm::drop_end(pieces, sums)) {
        piece.summed = false;
        piece.whole[0] = span.count;
        piece.starts[0] = start;
      }
      return pieces;
    });
  }

  /// For each row.
  struct Statistics {
    Tensor largest, logSum, chosen;
  };

  Statistics bySegments(Tensor logits, Tensor labels) const {
    Shape shape = {logits.extent(0), floorDiv(classes, segment), segment};
    Tensor x = logits.reshape(shape);
    // A segment may hold nothing but minus infinity.
    Tensor largest = maximum(x.reduce(Combiner::Max, 2), -FLT_MAX);
    Tensor sums = exp(x - largest.unreduce(shape, 2)).sum(2);
    Tensor chosen = select(isAtLabel(labels, logits.shape(), 1).reshape(shape), x, 0).sum(2);
    SoftmaxTerms terms(largest, 1);
    return {terms.largest, log((sums * terms.exponentials).sum(1)), chosen.sum(1)};
  }

  Tensor lossOf(const Tensors &own) const {
    if (segment == 0)
      return crossEntropy(logitsOf(own), own[Labels], 1);
    Statistics row = bySegments(logitsOf(own), own[Labels]);
    return select(isClass(own[Labels], classes), row.largest - row.chosen + row.logSum, 0);
  }
  static Tensor logitsOf(const Tensors &own) {
    return linearLogits(own[Input], own[Weight], own[Bias]);
  }
  Tensor slopeOf(const Tensors &own) const {
    Tensor logits = logitsOf(own);
    if (segment == 0)
      return crossEntropyGradient(logits, own[Labels], 1, own[LossGradient]);
    Statistics row = bySegments(logits, own[Labels]);
    return crossEntropySlope(logits - row.largest.unreduce(logits.shape(), 1) -
                                 row.logSum.unreduce(logits.shape(), 1),
                             own[Labels], 1, own[LossGradient], classes);
  }
  Tensor inputGradient(Tensor slope) const {
    return contract(slope, {0, 1}, widened(operands[Weight]), {1, 2}, {0, 2});
  }
  static Tensor weightGradient(Tensor slope, Tensor input) {
    return contract(slope, {0, 1}, widened(input), {0, 2}, {1, 2});
  }
  static void give(mlir::Value result, Tensor value) {
    Tensor wanted = value.slice(shapeOf(result), Shape(value.rank()), Axes(value.rank(), 1));
    result.replaceAllUsesWith(wanted.convert(elementOf(result)));
  }

  void replaceByRows() {
    Tensors results =
        inChunks({0, rows}, chunkRows, gradient ? 2 : 0, [&](const Tensors &own) -> Tensors {
          if (!gradient)
            return {lossOf(own)};
          Tensor losses = lossOf(own);
          Tensor slope = slopeOf(own);
          return {losses, inputGradient(slope), weightGradient(slope, own[Input]),
                  slope.sum(Axes{0})};
        });
    if (loss)
      give(loss, results[0]);
    if (gradient)
      for (auto [result, value] :
           llvm::zip_equal(gradient->getResults(), llvm::drop_begin(results)))
        give(result, value);
  }

  /// The weight's gradient is made for some classes at a time, and needs the slopes of all rows.
  /// Those of some rows are kept until then, and the others are computed again.
  void replaceByClasses() {
    int64_t keptRows = std::min(
        rows.upper() * 3 / 4, std::clamp(operands[Input].extent(1).upper() / 2,
                                         fewestKeptChunks * chunkRows, mostKeptChunks * chunkRows));
    Span kept{0, min(rows, keptRows)};
    Span rest{keptRows, max(rows - keptRows, 0)};
    Tensors ofRest = inChunks(rest, chunkRows, 1, [&](const Tensors &own) -> Tensors {
      Tensor losses = lossOf(own);
      SoftmaxTerms terms(logitsOf(own), 1);
      Tensor slope = slopeOf(own);
      return {losses, terms.largest, log(terms.sum), inputGradient(slope), slope.sum(Axes{0})};
    });
    // These chunks are smaller, since their logits come on top of all that is kept.
    Tensors ofKept = inChunks(kept, chunkRows * 3 / 4, 0, [&](const Tensors &own) -> Tensors {
      return {lossOf(own), slopeOf(own)};
    });
    Tensor slopes = ofKept[1];
    auto joined = [&](Tensor first, Tensor second) {
      return concat({first, second}, 0).sliceAxis(0, 0, rows);
    };
    if (loss)
      give(loss, joined(ofKept[0], ofRest[0]));
    give(gradient.getInputGradient(), joined(inputGradient(slopes), ofRest[3]));
    give(gradient.getBiasGradient(), slopes.sum(Axes{0}) + ofRest[4]);

    AxisParts parts(classes, std::max(sizes.ofClasses / rows.upper(), fewestRows));
    replaceInParts(b, gradient.getWeightGradient(), parts, [&](const Dim &first, const Dim &count) {
      Tensors own = operandsOf(rest);
      for (Role role : {Weight, Bias})
        own[role] = own[role].sliceAxis(0, first, count);
      Tensor logits = logitsOf(own);
      Tensor logProbability =
          logits - ofRest[1].unreduce(logits.shape(), 1) - ofRest[2].unreduce(logits.shape(), 1);
      Tensor slope =
          crossEntropySlope(logProbability, own[Labels], 1, own[LossGradient], classes, first);
      Tensor known = weightGradient(slopes.sliceAxis(1, first, count), operandsOf(kept)[Input]);
      return (known + weightGradient(slope, own[Input])).convert(operands[Weight].element());
    });
    // Whatever still uses it is dead.
    give(gradient.getWeightGradient(), operands[Weight].filled(0));
  }

  LinearCrossEntropyOp loss;
  LinearCrossEntropyGradOp gradient;
  Operation *last;
  Builder b;
  Tensors operands;
  Dim rows, classes;
  ChunkSizes sizes;
  int64_t chunkRows;
  int64_t segment = 0;
};

struct TileOutputLoss : impl::TileOutputLossBase<TileOutputLoss> {
  using Base::Base;

  void runOnOperation() override {

    llvm::SmallVector<LinearCrossEntropyOp> losses;
    llvm::SmallVector<LinearCrossEntropyGradOp> gradients;
    getOperation().walk([&](LinearCrossEntropyOp op) { losses.push_back(op); });
    getOperation().walk([&](LinearCrossEntropyGradOp op) { gradients.push_back(op); });
    auto replace = [&](LinearCrossEntropyOp loss, LinearCrossEntropyGradOp gradient) {
      OutputLossTiler tiler(loss, gradient, device ? deviceChunks : cpuChunks);
      if (device)
        tiler.alignClasses();
      tiler.replace();
    };
    auto rewrite = [&] {
      for (LinearCrossEntropyGradOp gradient : gradients) {
        auto *loss = llvm::find_if(losses, [&](LinearCrossEntropyOp op) {
          return llvm::equal(op->getOperands(), gradient->getOperands().drop_back());
        });
        bool together = loss != losses.end() && sinkTo(*loss, gradient);
        replace(together ? *loss : nullptr, gradient);
        if (together)
          losses.erase(loss);
      }
      for (LinearCrossEntropyOp loss : losses)
        replace(loss, nullptr);
    };
    if (mlir::failed(reportErrors(getOperation(), rewrite)))
      signalPassFailure();
  }
};

} // namespace
} // namespace gradc::plan
