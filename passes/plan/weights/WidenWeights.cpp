#include "dialects/graph/ComputedExtents.h"
#include "dialects/graph/TargetFacts.h"
#include "dialects/plan/Ops.h"
#include "passes/graph/simplify/Simplify.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/weights/DirectWeights.h"
#include "passes/plan/weights/Frozen.h"
#include "passes/plan/weights/Widener.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_WIDENWEIGHTS
#include "passes/plan/Passes.h.inc"

namespace {

/// A weight of up to this many pieces is widened whole, so that its product keeps its epilogue.
constexpr int64_t wholePieces = 2;
/// No dequantisation takes more ops, counting each once for every use.
constexpr int64_t maxOps = 256;

/// Whether a tensor is computed, element by element, from frozen parameters that take less memory.
bool isWidenedWeight(Value weight, const Frozen &frozen) {
  SmallPtrSet<Operation *, 4> reads;
  int64_t narrowBytes = 0;
  int64_t wideBytes = 0;
  bool converts = false;
  SmallVector<Value> pending = {weight};
  for (int64_t count = 0; !pending.empty(); ++count) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (!op || count == maxOps || !(isSource(op) || isView(op) || isElementwise(op)))
      return false;
    Value value = op->getResult(0);
    if (isa<ReadOp, SliceOp>(op) && frozen.behind(beforeViews(value))) {
      narrowBytes +=
          reads.insert(op).second ? std::min(bytesOf(value), bytesOf(beforeViews(value))) : 0;
      continue;
    }
    if (isa<ReadOp>(op))
      return false;
    wideBytes = std::max(wideBytes, bytesOf(value));
    converts |= isa<ConvertOp>(op);
    llvm::append_range(pending, op->getOperands());
  }
  return converts && narrowBytes > 0 && narrowBytes < wideBytes;
}

/// Whether it is a parameter of 16-bit floats as it is, which some products widen as they read.
bool isHalfParameter(Value weight) {
  Value narrow = narrowSourceOf(beforeViews(weight));
  return narrow && isParameterRead(beforeViews(narrow).getDefiningOp());
}

/// The longest axis that it can be computed along in pieces.
std::optional<int64_t> axisToSplit(Value weight) {
  Shape shape = shapeOf(weight);
  std::optional<int64_t> best;
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent.isStatic() && (!best || extent.constant() > shape[*best].constant()) &&
        splitsAlong(weight, static_cast<int64_t>(axis)))
      best = axis;
  return best;
}

void widenFor(ContractOp op, unsigned side, int64_t pieceElements) {
  graph::Builder b(op.getLoc(), op);
  Widener widener(b);
  Value weight = op->getOperand(side);
  int64_t elements = maxElements(shapeOf(weight));
  std::optional<int64_t> axis =
      elements > wholePieces * pieceElements ? axisToSplit(weight) : std::nullopt;
  if (!axis)
    return op->setOperand(side, widener.whole(weight));

  std::array loops = {op.getLhsLoops(), op.getRhsLoops()};
  int64_t loop = loops[side][*axis];
  Dim extent = shapeOf(weight)[*axis];
  AxisParts parts(extent, std::max<int64_t>(pieceElements / (elements / extent.constant()), 1));
  Tensors results = tile(b, TileLoop{"piece", parts.count()}, /*parallel=*/false, [&](ShapeRef at) {
    Dim first = parts.start(at[0]);
    Dim count = parts.length(at[0]);
    auto pick = [&](Tensor source, int64_t own) { return source.sliceAxis(own, first, count); };
    Tensors operands = b.wrap(op->getOperands());
    operands[side] = widener.part(weight, *axis, count, pick);
    if (const int64_t *own = llvm::find(loops[1 - side], loop); own != loops[1 - side].end())
      operands[1 - side] = pick(operands[1 - side], own - loops[1 - side].begin());
    Shape shape = shapeOf(op);
    if (loop >= rankOf(op))
      return Pieces{Piece::summand(copyOnto(b, op, operands, {shape})[0])};
    Shape starts(shape.size());
    starts[loop] = first;
    shape[loop] = count;
    return Pieces{{copyOnto(b, op, operands, {shape})[0], shapeOf(op), starts}};
  });
  op.replaceAllUsesWith(results[0].value());
}

/// Looks rows up in the narrow table, and widens only those.
void widenFor(GatherOp op) {
  int64_t last = rankOf(op) - 1;
  if (last < 0 || op.getAxes() != AxesRef{-1, last} || !splitsAlong(op.getInput(), 0))
    return;
  auto spread = op.getIndices().front().getDefiningOp<BroadcastOp>();
  if (!spread || llvm::is_contained(spread.getAxes(), last))
    return;
  graph::Builder b(op.getLoc(), op);
  Shape shape = shapeOf(op);
  ShapeRef lookups = ShapeRef(shape).drop_back();
  Dim count = product(lookups);
  Tensor rows = b(spread.getInput()).broadcast(lookups, spread.getAxes()).reshape(count);
  Tensor found = Widener(b).part(op.getInput(), 0, count, [&](Tensor source, int64_t axis) {
    Shape picked = source.shape();
    picked[axis] = count;
    Axes axes = allAxes(source.rank());
    axes[axis] = -1;
    return source.gather(picked, rows.broadcast(picked, axis), axes);
  });
  op.replaceAllUsesWith(found.reshape(shape).value());
}

/// Whether it is made from a part whose place changes, as from one iteration to the next.
bool isMovingPart(Value weight) {
  auto slice = weight.getDefiningOp<SliceOp>();
  return (slice && !llvm::all_of(slice.getStarts(), std::mem_fn(&Dim::isStatic))) ||
         llvm::any_of(weight.getDefiningOp()->getOperands(), isMovingPart);
}

/// In a loop the same weight would be widened for each iteration, and in parallel tiles by each
/// worker.
bool runsOften(OpOperand &use) {
  if (isMovingPart(use.get()))
    return false;
  Operation *op = use.getOwner();
  while ((op = op->getParentOp()))
    if (auto tiles = dyn_cast<TilesOp>(op); tiles ? tiles.getParallel() : isa<LoopOp>(op))
      return true;
  return false;
}

void findTransposes(Value value, DenseMap<Operation *, AxesRef> &orders, bool isReshaped = false) {
  Operation *op = value.getDefiningOp();
  auto transpose = dyn_cast<TransposeOp>(op);
  // Only a reshape fixes the layout of what is computed before it.
  if (auto read = transpose ? transpose.getInput().getDefiningOp<ReadOp>() : nullptr;
      read && isReshaped)
    orders[read] = transpose.getPermutation();
  for (Value operand : op->getOperands())
    findTransposes(operand, orders, isReshaped || isa<ReshapeOp>(op));
}

/// Stores a parameter of packed weights as the importer transposes it, and so its scales, unless a
/// product reads it as it is.
void chooseLayouts(ModuleOp module, ArrayRef<OpOperand *> uses, const Frozen &frozen) {
  DenseMap<Operation *, AxesRef> orders;
  for (OpOperand *use : uses)
    if (isa<ContractOp>(use->getOwner()))
      findTransposes(use->get(), orders);
  DenseSet<Operation *> direct;
  module.walk([&](DequantizeOp op) {
    for (Value table : op.getOperands())
      direct.insert(frozen.behind(beforeViews(table)));
  });
  for (auto [read, order] : orders)
    if (DeclareOp parameter = frozen.behind(read->getResult(0));
        !parameter.getStorageOrder() && !direct.contains(parameter))
      parameter.setStorageOrder(order);
}

/// Lets the body of a loop over frozen weights, as of experts, slice them itself. It then shows
/// that they are weights.
void sliceInside(graph::LoopOp loop, const Frozen &frozen) {
  auto isWeight = [&](Value stack) {
    return frozen.behind(beforeViews(stack)) || isWidenedWeight(stack, frozen);
  };
  SmallVector<Value> stacks = loop.getScanned();
  Dim count = loop.getTripCount()[0];
  if (llvm::none_of(stacks, [&](Value stack) { return rankOf(stack) > 2 && isWeight(stack); }))
    return;
  graph::Builder b(loop.getLoc(), loop);
  loop.getScannedMutable().append(b.iota(count, 0).value());
  Block &body = loop.getRegion().front();
  b.setInsertionPointToStart(&body);
  Dim index = bindIndex(b(body.addArgument(tensorType({}, b.getI64Type()), b.getLoc())),
                        "weight_in_stack", count.upper());
  for (auto [stack, own] :
       llvm::zip(stacks, body.getArguments().drop_front(loop.getCarried().size())))
    if (isWeight(stack))
      own.replaceAllUsesWith(
          Widener(b).whole(b(stack).sliceAxis(0, index, 1).reshape(shapeOf(own))));
}

void widenWeights(ModuleOp module) {
  Frozen frozen(module);
  TargetFacts target = targetOf(module);
  for (auto entry : module.getOps<graph::EntryOp>())
    for (auto loop : entry.getOps<graph::LoopOp>())
      if (target.hostReadsMemory)
        sliceInside(loop, frozen);
  SmallVector<OpOperand *> uses;
  bool changes = false;
  module.walk([&](Operation *op) {
    auto product = dyn_cast<ContractOp>(op);
    for (OpOperand &use : op->getOpOperands().take_front(product ? 2 : isa<GatherOp>(op))) {
      if (!isWidenedWeight(use.get(), frozen))
        continue;
      changes = true;
      bool isRead = product && target.productsConvertOnRead &&
                    ((isHalfParameter(use.get()) && !isMovingPart(use.get())) ||
                     readDirectly(product, use.getOperandNumber()));
      if (!isRead)
        uses.push_back(&use);
      return;
    }
  });
  chooseLayouts(module, uses, frozen);
  for (OpOperand *use : uses) {
    if (runsOften(*use))
      continue;
    if (auto product = dyn_cast<ContractOp>(use->getOwner()))
      widenFor(product, use->getOperandNumber(), target.pieceElements());
    else
      widenFor(cast<GatherOp>(use->getOwner()));
  }
  if (changes)
    llvm::for_each(module.getOps<graph::EntryOp>(), removeDeadCode);
}

struct WidenWeights : impl::WidenWeightsBase<WidenWeights> {
  void runOnOperation() override {
    if (failed(reportErrors(getOperation(), [&] { widenWeights(getOperation()); })))
      signalPassFailure();
  }
};

} // namespace
} // namespace gradc::plan
