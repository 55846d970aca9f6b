#include "passes/graph/rows/Placement.h"

#include "dialects/graph/Rearranging.h"
#include "dialects/graph/SampleFlow.h"

using namespace mlir;

namespace gradc::graph {
namespace {

/// Splitting off the coordinates adds axes, which must stay within maxRank.
constexpr int64_t mostAxes = 12, mostCoordinates = 4;

/// A shape with an axis for each coordinate, and the order that puts those first.
struct Split {
  Split(const Placement &placement, ShapeRef whole) : order(placement.domain.size()) {
    auto addRest = [&](const Dim &extent) {
      if (extent == 1)
        return;
      order.push_back(std::ssize(shape));
      shape.push_back(extent);
    };
    Axes outermostFirst = allAxes(std::ssize(placement.domain));
    llvm::sort(outermostFirst, [&](int64_t a, int64_t b) {
      return placement.coordinates[a].inner.upper() > placement.coordinates[b].inner.upper();
    });
    for (auto [axis, extent] : llvm::enumerate(whole)) {
      Dim left = extent;
      for (int64_t index : outermostFirst) {
        const auto &[own, inner] = placement.coordinates[index];
        if (std::cmp_not_equal(own, axis))
          continue;
        addRest(floorDiv(left, inner * placement.domain[index]));
        order[index] = std::ssize(shape);
        shape.push_back(placement.domain[index]);
        left = inner;
      }
      addRest(left);
    }
  }

  Shape shape;
  Axes order;
};

std::optional<Placement> reshaped(Placement placement, ShapeRef from, ShapeRef to) {
  if (product(from) != product(to))
    return std::nullopt;
  for (auto [coordinate, extent] : llvm::zip(placement.coordinates, placement.domain)) {
    Dim run = SampleFlow::runOf(Flow::along(coordinate.axis, coordinate.inner), from);
    std::optional<Flow> found;
    for (int64_t axis = 0; !found && axis < std::ssize(to); ++axis)
      found = SampleFlow::fitRuns(run, to, axis, extent);
    if (!found)
      return std::nullopt;
    coordinate = {found->axis, found->inner};
  }
  return placement;
}

int64_t placeAmong(AxesRef axes, int64_t axis) {
  const int64_t *found = llvm::find(axes, axis);
  return found == axes.end() ? sharedAlong : found - axes.begin();
}

/// The placement of an op's result that would give an operand this one, if there is one.
std::optional<Placement> resultPlacement(OpOperand &use, Placement placement) {
  Operation *op = use.getOwner();
  if (op->getNumResults() == 0)
    return std::nullopt;
  if (isa<ReshapeOp>(op))
    return reshaped(placement, shapeOf(use.get()), shapeOf(op->getResult(0)));
  Axes sources = allAxes(rankOf(op->getResult(0)));
  for (int64_t &axis : sources)
    axis = axisInOperand(op, use.getOperandNumber(), axis);
  for (Placement::Coordinate &coordinate : placement.coordinates) {
    coordinate.axis = placeAmong(sources, coordinate.axis);
    if (coordinate.axis < 0)
      return std::nullopt;
  }
  return operandPlacements(op, placement) ? std::optional(placement) : std::nullopt;
}

class Flood {
public:
  Flood(Block &body, const EarlyValues &early) : body(body), early(early) {}

  void from(Value start, const Placement &placement) {
    reach(start, placement);
    while (!pending.empty()) {
      Value value = pending.pop_back_val();
      Placement own = placements.at(value);
      Operation *op = value.getDefiningOp();
      if (auto operands = value == op->getResult(0) ? operandPlacements(op, own) : std::nullopt)
        for (auto [operand, found] : llvm::zip(op->getOperands(), *operands))
          if (found)
            reach(operand, *found);
      for (OpOperand &use : value.getUses())
        if (use.getOwner()->getBlock() == &body)
          if (std::optional<Placement> next = resultPlacement(use, own))
            reach(use.getOwner()->getResult(0), *next);
    }
  }

  /// From a tensor with its features along `features`, and rows along two axes or more. Exports
  /// flatten those for some layers, so this looks through a reshape.
  void fromLayer(Value rows, int64_t features) {
    if (auto flat = rows.getDefiningOp<ReshapeOp>(); flat && rankOf(rows) == 2)
      if (std::optional<int64_t> before = axisBefore(flat, features)) {
        rows = flat.getInput();
        features = *before;
      }
    // What is pooled from one position has only samples, which are seldom worth packing.
    Axes axes = otherAxes(features, rankOf(rows));
    if (axes.size() >= 2 && product(extentsAt(shapeOf(rows), AxesRef(axes).drop_front())) != 1)
      from(rows, Placement::along(shapeOf(rows), axes));
  }

  DenseMap<Value, Placement> placements;

private:
  void reach(Value value, const Placement &placement) {
    auto spread = value.getDefiningOp<BroadcastOp>();
    bool isPlain = rankOf(value) <= mostAxes && !placement.domain.empty() &&
                   std::ssize(placement.domain) <= mostCoordinates &&
                   llvm::all_of(placement.domain, [](const Dim &extent) {
                     return extent.lower() > 0 && !extent.isComputed();
                   });
    bool repeatsRows = spread && llvm::any_of(placement.coordinates, [&](const auto &coordinate) {
                         return !llvm::is_contained(spread.getAxes(), coordinate.axis);
                       });
    if (isPlain && !repeatsRows && !early.isLight(value) &&
        placements.try_emplace(value, placement).second)
      pending.push_back(value);
  }

  Block &body;
  const EarlyValues &early;
  SmallVector<Value> pending;
};

/// The axis of the result that the outputs of a linear layer lie along.
std::optional<int64_t> featuresOfLayer(ContractOp op) {
  for (AxesRef loops : {op.getRhsLoops(), op.getLhsLoops()})
    if (loops.size() == 2 && (loops[0] < rankOf(op)) != (loops[1] < rankOf(op)))
      return std::min(loops[0], loops[1]);
  return std::nullopt;
}

} // namespace

Placement Placement::along(ShapeRef shape, AxesRef axes) {
  Placement placement;
  for (int64_t axis : axes) {
    if (shape[axis] == 1)
      continue;
    placement.domain.push_back(shape[axis]);
    placement.coordinates.push_back({axis});
  }
  return placement;
}

bool Placement::carries(int64_t axis) const {
  return llvm::any_of(coordinates, [&](const Coordinate &own) { return own.axis == axis; });
}

Shape Placement::rowShape(ShapeRef shape) const {
  Shape row(shape);
  for (auto [coordinate, extent] : llvm::zip(coordinates, domain))
    row[coordinate.axis] = floorDiv(row[coordinate.axis], extent);
  return row;
}

Shape Placement::compact(ShapeRef shape) const {
  Shape kept(shape.size(), 1);
  for (const Coordinate &coordinate : coordinates)
    kept[coordinate.axis] = shape[coordinate.axis];
  return kept;
}

Tensor Placement::toRows(Tensor x) const {
  Split split(*this, x.shape());
  Shape rows = rowShape(x.shape());
  rows.insert(rows.begin(), product(domain));
  return x.reshape(split.shape).transpose(split.order).reshape(rows);
}

Tensor Placement::fromRows(Tensor rows, ShapeRef shape) const {
  Split split(*this, shape);
  return rows.reshape(extentsAt(split.shape, split.order))
      .transpose(inversePermutation(split.order))
      .reshape(shape);
}

int64_t axisInOperand(Operation *op, unsigned operand, int64_t axis) {
  auto unless = [&](bool mixes) { return mixes ? mixedAlong : axis; };
  auto kept = [&](AxesRef dropped) { return otherAxes(dropped, rankOf(op->getOperand(0)))[axis]; };
  return TypeSwitch<Operation *, int64_t>(op)
      .Case<ActivationOp, StopGradientOp, ScaledSumOp, FeatureOp>([&](auto) { return axis; })
      .Case<SoftmaxOp, ScanOp, SortOp, ConcatOp>(
          [&](auto along) { return unless(std::cmp_equal(along.getAxis(), axis)); })
      .Case([&](NormalizeOp norm) { return unless(llvm::is_contained(norm.getAxes(), axis)); })
      .Case([&](ReduceOp reduce) { return kept(reduce.getAxes()); })
      .Case([&](CrossEntropyOp loss) {
        return operand == 0 ? kept(static_cast<int64_t>(loss.getAxis())) : axis;
      })
      .Case([&](BroadcastOp spread) { return placeAmong(spread.getAxes(), axis); })
      .Case<TransposeOp, SliceOp>([&](auto) { return axisBefore(op, axis).value_or(mixedAlong); })
      .Case([&](PadOp pad) {
        bool isWhole =
            shapeOf(pad)[axis] == shapeOf(pad.getInput())[axis] && pad.getSteps()[axis] == 1;
        return operand == 0 ? unless(!isWhole) : sharedAlong;
      })
      .Case([&](ContractOp product) {
        return placeAmong(operand == 0 ? product.getLhsLoops() : product.getRhsLoops(), axis);
      })
      .Case(
          [&](GatherOp gather) { return operand == 0 ? placeAmong(gather.getAxes(), axis) : axis; })
      .Case([&](LinearCrossEntropyOp) { return operand == 1 || operand == 2 ? sharedAlong : axis; })
      .Case([&](EmbeddingOp lookup) {
        // With these two options, a lookup counts even if it has no gradient.
        bool counts = lookup.getSparse() || lookup.getScaleByFrequency();
        return operand == 0 ? sharedAlong : unless(counts || axis != 0);
      })
      .Default([&](Operation *) { return unless(!isElementwise(op)); });
}

std::optional<OperandPlacements> operandPlacements(Operation *op, const Placement &result) {
  if (op->getNumOperands() == 0 || !op->getResults().drop_front().use_empty())
    return std::nullopt;
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    std::optional<Placement> before =
        reshaped(result, shapeOf(reshape), shapeOf(reshape.getInput()));
    return before ? std::optional(OperandPlacements{before}) : std::nullopt;
  }
  OperandPlacements all;
  for (unsigned operand : llvm::seq(op->getNumOperands())) {
    Placement own = result;
    size_t shared = 0;
    for (Placement::Coordinate &coordinate : own.coordinates) {
      coordinate.axis = axisInOperand(op, operand, coordinate.axis);
      if (coordinate.axis == mixedAlong)
        return std::nullopt;
      shared += coordinate.axis == sharedAlong ? 1 : 0;
    }
    if (shared != 0 && shared != own.coordinates.size())
      return std::nullopt;
    all.push_back(shared == 0 ? std::optional(own) : std::nullopt);
  }
  return all;
}

DenseMap<Value, Placement> findPlacements(EntryOp entry, const EarlyValues &early) {
  Flood flood(*entry.getBody(), early);
  // Attention goes first, since it needs each sample's rows together and in order.
  for (AttentionOp op : entry.getOps<AttentionOp>())
    for (Value tensor : std::array<Value, 4>{op, op.getQuery(), op.getKey(), op.getValue()})
      flood.from(tensor, tokensIn(tensor));
  for (Operation &op : *entry.getBody()) {
    if (auto product = dyn_cast<ContractOp>(op))
      if (std::optional<int64_t> features = featuresOfLayer(product)) {
        flood.fromLayer(product, *features);
        for (Value operand : product->getOperands())
          if (auto flat = operand.getDefiningOp<ReshapeOp>();
              flat && rankOf(product) == 2 && shapeOf(flat)[0] == shapeOf(product)[0])
            flood.fromLayer(flat, 1);
      }
    if (auto loss = dyn_cast<LinearCrossEntropyOp>(op))
      flood.fromLayer(loss.getInput(), 1);
    if (auto loss = dyn_cast<CrossEntropyOp>(op))
      flood.fromLayer(loss.getLogits(), static_cast<int64_t>(loss.getAxis()));
  }
  return std::move(flood.placements);
}

} // namespace gradc::graph
