#include "dialects/graph/TargetFacts.h"
#include "passes/graph/simplify/Simplify.h"
#include "passes/plan/Apart.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"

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

using Frozen = DenseMap<StringAttr, DeclareOp>;

bool isSource(Operation *op) { return isa<ReadOp, ConstantOp, IotaOp>(op); }

int64_t bytesOf(Value value) { return maxElements(shapeOf(value)) * byteWidth(elementOf(value)); }

/// Whether a tensor is computed, element by element, from frozen parameters that take less memory.
bool isWidenedWeight(Value weight, const Frozen &frozen) {
  SmallPtrSet<Operation *, 4> reads;
  int64_t narrowBytes = 0;
  bool converts = false;
  SmallVector<Value> pending = {weight};
  for (int64_t count = 0; !pending.empty(); ++count) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (!op || count == maxOps || !(isSource(op) || isView(op) || isElementwise(op)))
      return false;
    if (auto read = dyn_cast<ReadOp>(op)) {
      if (read.getSlot() != Slot::Parameter || !frozen.contains(read.getNameAttr()))
        return false;
      narrowBytes += reads.insert(op).second ? bytesOf(read) : 0;
    }
    converts |= isa<ConvertOp>(op);
    llvm::append_range(pending, op->getOperands());
  }
  return converts && narrowBytes > 0 && narrowBytes < bytesOf(weight);
}

/// Whether it is a parameter of 16-bit floats as it is, which some products widen as they read.
bool isHalfParameter(Value weight) {
  Value narrow = narrowSourceOf(beforeViews(weight));
  return narrow && isParameterRead(beforeViews(narrow).getDefiningOp());
}

/// Whether some places along an axis can be computed without the others.
bool splitsAlong(Value value, int64_t axis) {
  Operation *op = value.getDefiningOp();
  if (!isView(op))
    return llvm::all_of(op->getOperands(), [&](Value from) { return splitsAlong(from, axis); });
  if (std::optional<int64_t> before = axisBefore(op, axis))
    return splitsAlong(op->getOperand(0), *before);
  return isa<BroadcastOp>(op) || isSource(op->getOperand(0).getDefiningOp());
}

/// Computes a weight anew from its sources, so that it shares no memory with its other uses.
class Widener {
public:
  explicit Widener(graph::Builder &b) : b(b) {}

  /// Picks `count` places along an axis of a source.
  using Pick = function_ref<Tensor(Tensor source, int64_t axis)>;

  Tensor whole(Value value) {
    Operation *op = value.getDefiningOp();
    if (isSource(op))
      return b(value);
    return finish(op, llvm::map_to_vector(op->getOperands(), [&](Value v) { return whole(v); }),
                  shapeOf(value));
  }

  Tensor part(Value value, int64_t axis, const Dim &count, Pick pick) {
    Operation *op = value.getDefiningOp();
    std::optional<int64_t> before = isView(op) ? axisBefore(op, axis) : axis;
    if (isSource(op) || (!before && !isa<BroadcastOp>(op)))
      return pick(b(value), axis);
    Tensors operands;
    for (Value operand : op->getOperands())
      operands.push_back(before ? part(operand, *before, count, pick) : whole(operand));
    Shape shape = shapeOf(value);
    shape[axis] = count;
    return finish(op, operands, shape);
  }

private:
  Tensor finish(Operation *op, ArrayRef<Tensor> operands, const Shape &shape) {
    Tensor copy = copyOnto(b, op, operands, {shape})[0];
    if (Operation *made = copy.value().getDefiningOp(); made && !isSource(made))
      keepApart(made);
    // A flat list of scales cannot be stored transposed. Flattening it again makes that copy, which
    // is small, so that the widening reads whole vectors.
    auto reshape = isa<TransposeOp>(op) ? op->getOperand(0).getDefiningOp<ReshapeOp>() : nullptr;
    return reshape && isSource(reshape.getInput().getDefiningOp())
               ? copy.reshape(product(shape)).reshape(shape)
               : copy;
  }

  graph::Builder &b;
};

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

/// In a loop a weight would be widened for each iteration, and in parallel tiles by each worker.
bool runsOften(Operation *op) {
  while ((op = op->getParentOp()))
    if (auto tiles = dyn_cast<TilesOp>(op); tiles ? tiles.getParallel() : isa<LoopOp>(op))
      return true;
  return false;
}

struct WidenWeights : impl::WidenWeightsBase<WidenWeights> {
  void runOnOperation() override {
    for (DeclareOp parameter : declarationsOf(getOperation(), Slot::Parameter))
      if (!parameter.getDifferentiable() && !parameter.getStatistic())
        frozen[parameter.getNameAttr()] = parameter;
    chooseLayouts();
    for (EntryOp entry : getOperation().getOps<EntryOp>())
      if (failed(reportErrors(entry, [&] { widen(entry); })))
        return signalPassFailure();
  }

  /// Stores a parameter of packed weights as the importer transposes it, and so its scales.
  void chooseLayouts() {
    DenseMap<StringAttr, AxesRef> orders;
    getOperation().walk([&](ContractOp op) {
      for (Value weight : op->getOperands())
        if (isWidenedWeight(weight, frozen))
          findTransposes(weight, orders);
    });
    for (auto [name, order] : orders)
      if (!frozen[name].getStorageOrder())
        frozen[name].setStorageOrder(order);
  }

  static void findTransposes(Value value, DenseMap<StringAttr, AxesRef> &orders,
                             bool isReshaped = false) {
    Operation *op = value.getDefiningOp();
    auto transpose = dyn_cast<TransposeOp>(op);
    // Only a reshape fixes the layout of what is computed before it.
    if (auto read = transpose ? transpose.getInput().getDefiningOp<ReadOp>() : nullptr;
        read && isReshaped)
      orders[read.getNameAttr()] = transpose.getPermutation();
    for (Value operand : op->getOperands())
      findTransposes(operand, orders, isReshaped || isa<ReshapeOp>(op));
  }

  void widen(EntryOp entry) {
    TargetFacts target = targetOf(entry);
    SmallVector<std::pair<Operation *, unsigned>> uses;
    entry.walk([&](Operation *op) {
      for (unsigned side = 0; side < (isa<ContractOp>(op) ? 2 : isa<GatherOp>(op)); ++side)
        if (isWidenedWeight(op->getOperand(side), frozen) && !runsOften(op) &&
            (!target.productsConvertOnRead || isa<GatherOp>(op) ||
             !isHalfParameter(op->getOperand(side))))
          return uses.push_back({op, side});
    });
    for (auto [op, side] : uses) {
      if (auto product = dyn_cast<ContractOp>(op))
        widenFor(product, side, target.pieceElements());
      else
        widenFor(cast<GatherOp>(op));
    }
    if (!uses.empty())
      removeDeadCode(entry);
  }

  Frozen frozen;
};

} // namespace
} // namespace gradc::plan
