#include "dialects/graph/TargetFacts.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/StreamClasses.h"
#include "passes/plan/weights/Frozen.h"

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
/// Summing the weight's gradient over the chunks saves a product, but takes a buffer of the
/// weight's size. From this many rows for each feature, that is small beside the logits.
constexpr int64_t rowsPerFeature = 4;
/// Below that, logits up to this size are kept for the gradients.
constexpr int64_t keptLogitBytes = int64_t{256} << 20;
/// Of more, the slopes of some rows save their part of the product. They take half the weight's
/// memory, within these numbers of chunks, and are never those of all rows.
constexpr int64_t fewestKeptChunks = 2, mostKeptChunks = 3;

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
    if (mlir::isa<CutOp>(op) || (mlir::isa<BindOp>(op) && needsLoss(op)))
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
  OutputLossTiler(LinearCrossEntropyOp loss, LinearCrossEntropyGradOp gradient)
      : loss(loss), gradient(gradient), last(gradient ? gradient : loss.getOperation()),
        b(last->getLoc(), last), operands(b.wrap(last->getOperands())),
        rows(operands[Input].extent(0)), classes(operands[Weight].extent(0)),
        target(targetOf(last)),
        chunkRows(std::max(target.logitPieceBytes / 4 / std::max<int64_t>(classes.upper(), 1),
                           fewestRows)) {}

  void replace(bool keepLogits) {
    alignClasses();
    // Products that add to the weight's gradient in place need no buffer for its sum.
    bool byClasses = !target.productsAddInPlace && gradient &&
                     !gradient.getWeightGradient().use_empty() && rows.upper() > chunkRows &&
                     rows.upper() < rowsPerFeature * operands[Input].extent(1).upper();
    if (int64_t step = streamedClasses())
      replaceByStreaming(step);
    else if (!byClasses)
      replaceByRows();
    else if (keepLogits && maxElements({rows, classes}) <= keptLogitBytes / 4)
      replaceKeepingLogits();
    else
      replaceByClasses();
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

  /// A row of logits may not stay in the cache for the three passes of a softmax, so each segment
  /// of it gets statistics of its own. Those of 0 classes stand for whole rows.
  int64_t segmentFor(const Dim &count) const {
    constexpr int64_t shortest = 128, longest = 2048;
    if (target.uncachedRowLength == 0 || count.upper() < target.uncachedRowLength)
      return 0;
    for (int64_t length = longest; length >= shortest; length -= target.alignedElements())
      if (exactDiv(count, length))
        return length;
    return 0;
  }

  /// Adds classes that never occur, so that rows of logits are aligned and split into segments. A
  /// weight that is computed is left alone, since padding would store it.
  void alignClasses() {
    constexpr int64_t fewClasses = 64;
    segment = segmentFor(classes);
    int64_t multiple = segment == 0 && segmentFor(ceilDiv(classes, 256) * 256) != 0
                           ? 256
                           : target.alignedElements();
    if (!beforeViews(operands[Weight]).getDefiningOp<ReadOp>() || !classes.isStatic() ||
        classes.constant() < fewClasses || classes.constant() % multiple == 0)
      return;
    operands[Labels] = select(isClass(operands[Labels], classes), operands[Labels], -1);
    classes = ceilDiv(classes, multiple) * multiple;
    segment = segmentFor(classes);
    operands[Weight] = operands[Weight].padOrCrop({classes, operands[Weight].extent(1)}, {0, 0});
    operands[Bias] =
        operands[Bias].padOrCrop(classes, Dim(0), b.scalar(-HUGE_VAL, operands[Bias].element()));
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
    OutputLayer layer = OutputLayer::of(own);
    if (segment == 0)
      return layer.loss();
    Statistics row = bySegments(layer.logits(), layer.labels);
    return select(isClass(layer.labels, classes), row.largest - row.chosen + row.logSum, 0);
  }

  Tensor slopeOf(const Tensors &own) const {
    OutputLayer layer = OutputLayer::of(own);
    if (segment == 0)
      return layer.slope(own[LossGradient]);
    Tensor logits = layer.logits();
    return slopeFrom(own, logits, bySegments(logits, layer.labels), 0);
  }

  /// Of the logits of the classes from `first` on, given the statistics of their whole rows.
  Tensor slopeFrom(const Tensors &own, Tensor logits, const Statistics &row,
                   const Dim &first) const {
    Tensor logProbability =
        logits - row.largest.unreduce(logits.shape(), 1) - row.logSum.unreduce(logits.shape(), 1);
    return crossEntropySlope(logProbability, own[Labels], 1, own[LossGradient], classes, first);
  }

  static void give(mlir::Value result, Tensor value) {
    Tensor wanted = value.slice(shapeOf(result), Shape(value.rank()), Axes(value.rank(), 1));
    result.replaceAllUsesWith(wanted.convert(elementOf(result)));
  }

  /// How many classes make a piece of a weight that is worth streaming, or else 0.
  int64_t streamedClasses() {
    constexpr int64_t multiple = 256;
    int64_t features = std::max<int64_t>(operands[Input].extent(1).upper(), 1);
    int64_t step =
        std::clamp<int64_t>(target.pieceElements() / features / multiple, 1, 4) * multiple;
    bool needsSlopes = gradient && !(gradient.getWeightGradient().use_empty() &&
                                     gradient.getBiasGradient().use_empty());
    return target.hostReadsMemory && !needsSlopes && classes.isStatic() &&
                   classes.constant() > 2 * step
               ? step
               : 0;
  }

  void replaceByStreaming(int64_t step) {
    // A piece is then one stretch of a mapped file.
    mlir::Value weight = operands[Weight];
    if (mlir::Value narrow = narrowSourceOf(weight))
      weight = narrow;
    if (auto transpose = weight.getDefiningOp<TransposeOp>())
      if (DeclareOp stored =
              Frozen(last->getParentOfType<mlir::ModuleOp>()).behind(transpose.getInput()))
        stored.setStorageOrder(transpose.getPermutation());
    StreamedClasses sums(OutputLayer::of(operands), step, gradient != nullptr);
    if (loss)
      give(loss, sums.loss());
    if (gradient)
      give(gradient.getInputGradient(), sums.inputGradient(operands[LossGradient]));
  }

  void replaceByRows() {
    Tensors results =
        inChunks({0, rows}, chunkRows, gradient ? 2 : 0, [&](const Tensors &own) -> Tensors {
          if (!gradient)
            return {lossOf(own)};
          Tensors all = {lossOf(own)};
          all.append(OutputLayer::of(own).gradients(slopeOf(own)));
          return all;
        });
    if (loss)
      give(loss, results[0]);
    if (gradient)
      for (auto [result, value] :
           llvm::zip_equal(gradient->getResults(), llvm::drop_begin(results)))
        give(result, value);
  }

  Tensors ofClasses(Tensors own, const Dim &first, const Dim &count) const {
    for (Role role : {Weight, Bias})
      own[role] = own[role].sliceAxis(0, first, count);
    return own;
  }

  /// The weight's gradient is made for some classes at a time, which stay in the worker's cache.
  void giveWeightGradient(PartMaker make) {
    AxisParts parts(classes, std::max(target.cacheElements() / rows.upper(), fewestRows));
    replaceInParts(b, gradient.getWeightGradient(), parts, [&](const Dim &first, const Dim &count) {
      return make(first, count).convert(operands[Weight].element());
    });
    // Whatever still uses it is dead.
    give(gradient.getWeightGradient(), operands[Weight].filled(0));
  }

  /// Each product then reads the weight once. The slopes are made in parts for each, since whole
  /// they would double the memory.
  void replaceKeepingLogits() {
    Tensor logits = OutputLayer::of(operands).logits();
    SoftmaxTerms terms(logits, 1);
    Statistics row{terms.largest, log(terms.sum)};
    auto slopes = [&](const Dim &first, const Dim &count) {
      return slopeFrom(operands, logits.sliceAxis(1, first, count), row, first);
    };
    if (loss)
      give(loss, lossOf(operands));
    AxisParts parts(classes, std::max(target.pieceElements() / rows.upper(), fewestRows));
    Tensors sums = tile(b, TileLoop{"part", parts.count()}, /*parallel=*/false, [&](ShapeRef at) {
      Dim first = parts.start(at[0]);
      Dim count = parts.length(at[0]);
      Tensor slope = slopes(first, count);
      return Pieces{
          Piece::summand(OutputLayer::of(ofClasses(operands, first, count)).inputGradient(slope)),
          {OutputLayer::biasGradient(slope), {classes}, {first}}};
    });
    give(gradient.getInputGradient(), sums[0]);
    give(gradient.getBiasGradient(), sums[1]);
    giveWeightGradient([&](const Dim &first, const Dim &count) {
      return OutputLayer::of(operands).weightGradient(slopes(first, count));
    });
  }

  /// The slopes of some rows are kept for the weight's gradient, and the others computed again.
  void replaceByClasses() {
    int64_t keptRows = std::min(
        rows.upper() * 3 / 4, std::clamp(operands[Input].extent(1).upper() / 2,
                                         fewestKeptChunks * chunkRows, mostKeptChunks * chunkRows));
    Span kept{0, min(rows, keptRows)};
    Span rest{keptRows, max(rows - keptRows, 0)};
    Tensors ofRest = inChunks(rest, chunkRows, 1, [&](const Tensors &own) -> Tensors {
      OutputLayer layer = OutputLayer::of(own);
      Tensor losses = lossOf(own);
      SoftmaxTerms terms(layer.logits(), 1);
      Tensor slope = slopeOf(own);
      return {losses, terms.largest, log(terms.sum), layer.inputGradient(slope),
              OutputLayer::biasGradient(slope)};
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
    give(gradient.getInputGradient(),
         joined(OutputLayer::of(operands).inputGradient(slopes), ofRest[3]));
    give(gradient.getBiasGradient(), OutputLayer::biasGradient(slopes) + ofRest[4]);

    giveWeightGradient([&](const Dim &first, const Dim &count) {
      Tensors own = ofClasses(operandsOf(rest), first, count);
      OutputLayer layer = OutputLayer::of(own);
      Tensor slope = slopeFrom(own, layer.logits(), {ofRest[1], ofRest[2]}, first);
      Tensor keptSlope = slopes.sliceAxis(1, first, count);
      return OutputLayer::of(operandsOf(kept)).weightGradient(keptSlope) +
             layer.weightGradient(slope);
    });
  }

  LinearCrossEntropyOp loss;
  LinearCrossEntropyGradOp gradient;
  Operation *last;
  Builder b;
  Tensors operands;
  Dim rows, classes;
  TargetFacts target;
  int64_t chunkRows;
  int64_t segment = 0;
};

struct TileOutputLoss : impl::TileOutputLossBase<TileOutputLoss> {
  using TileOutputLossBase::TileOutputLossBase;

  void runOnOperation() override {
    llvm::SmallVector<LinearCrossEntropyOp> losses;
    llvm::SmallVector<LinearCrossEntropyGradOp> gradients;
    getOperation().walk([&](LinearCrossEntropyOp op) { losses.push_back(op); });
    getOperation().walk([&](LinearCrossEntropyGradOp op) { gradients.push_back(op); });
    auto rewrite = [&] {
      for (LinearCrossEntropyGradOp gradient : gradients) {
        auto *loss = llvm::find_if(losses, [&](LinearCrossEntropyOp op) {
          return llvm::equal(op->getOperands(), gradient->getOperands().drop_back());
        });
        bool together = loss != losses.end() && sinkTo(*loss, gradient);
        OutputLossTiler(together ? *loss : nullptr, gradient).replace(keepLogits);
        if (together)
          losses.erase(loss);
      }
      for (LinearCrossEntropyOp loss : losses)
        OutputLossTiler(loss, nullptr).replace(keepLogits);
    };
    if (mlir::failed(reportErrors(getOperation(), rewrite)))
      signalPassFailure();
  }
};

} // namespace
} // namespace gradc::plan
