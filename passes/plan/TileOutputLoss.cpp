#include "passes/graph/Formulas.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"

#include <llvm/ADT/SetVector.h>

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
  int64_t ofRows, ofClasses;
};
/// Those of a chunk of classes stay in the core's cache.
constexpr ChunkSizes cpuChunks{int64_t{1} << 21, int64_t{1} << 18};
constexpr ChunkSizes deviceChunks{int64_t{1} << 26, int64_t{1} << 24};
/// Summing the weight's gradient over the chunks saves a product, but takes a buffer of the
/// weight's size. From this many rows for each feature, that is small beside the logits.
constexpr int64_t rowsPerFeature = 4;
/// Below that, the slopes of some rows save their part of the product. They take half the weight's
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

  void replace() {
    bool byClasses = gradient && !gradient.getWeightGradient().use_empty() &&
                     rows.upper() > chunkRows &&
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

  static Tensor lossOf(const Tensors &own) { return crossEntropy(logitsOf(own), own[Labels], 1); }
  static Tensor logitsOf(const Tensors &own) {
    return linearLogits(own[Input], own[Weight], own[Bias]);
  }
  static Tensor slopeOf(const Tensors &own) {
    return crossEntropyGradient(logitsOf(own), own[Labels], 1, own[LossGradient]);
  }
  Tensor inputGradient(Tensor slope) const {
    return contract(slope, {0, 1}, widened(operands[Weight]), {1, 2}, {0, 2});
  }
  static Tensor weightGradient(Tensor slope, Tensor input) {
    return contract(slope, {0, 1}, widened(input), {0, 2}, {1, 2});
  }
  static void give(mlir::Value result, Tensor value) {
    result.replaceAllUsesWith(value.convert(elementOf(result)));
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
};

struct TileOutputLoss : impl::TileOutputLossBase<TileOutputLoss> {
  using Base::Base;

  void runOnOperation() override {
    ChunkSizes sizes = device ? deviceChunks : cpuChunks;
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
        OutputLossTiler(together ? *loss : nullptr, gradient, sizes).replace();
        if (together)
          losses.erase(loss);
      }
      for (LinearCrossEntropyOp loss : losses)
        OutputLossTiler(loss, nullptr, sizes).replace();
    };
    if (mlir::failed(reportErrors(getOperation(), rewrite)))
      signalPassFailure();
  }
};

} // namespace
} // namespace gradc::plan
