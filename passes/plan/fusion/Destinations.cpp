// The part of EntryScheduler that makes a value where it is needed: a product within a
// sum, and a part within its concatenation.
#include "dialects/graph/OpKinds.h"
#include "passes/plan/fusion/EntryScheduler.h"
#include "passes/plan/fusion/Views.h"
#include "passes/plan/fusion/WholeOps.h"

using namespace mlir;
using gradc::graph::shapeOf;
using gradc::graph::Slot;

namespace gradc::plan {
namespace {

bool readsSlot(Value value, Slot slot, StringRef name) {
  if (auto spread = value.getDefiningOp<graph::BroadcastOp>())
    value = spread.getInput();
  auto read = value.getDefiningOp<graph::ReadOp>();
  return read && read.getSlot() == slot && read.getName() == name;
}

/// The write of a gradient, if `sum` is how graph-accumulate adds its second operand to that.
graph::WriteOp accumulatingWrite(graph::BinaryOp sum) {
  auto write = sum->hasOneUse() ? dyn_cast<graph::WriteOp>(*sum->user_begin()) : nullptr;
  auto kept = sum.getLhs().getDefiningOp<graph::SelectOp>();
  bool matches = write && write.getSlot() == Slot::Gradient && kept &&
                 sum.getKind() == graph::BinaryKind::Add &&
                 readsSlot(kept.getCondition(), Slot::Setting, "accumulate") &&
                 readsSlot(kept.getOnTrue(), Slot::Gradient, write.getName()) &&
                 kept.getOnTrue().hasOneUse();
  return matches ? write : nullptr;
}

/// The place of a view's operand, given that of its result. Null if strides cannot express it.
Expr beforeView(Operation *view, const Expr &place) {
  Value operand = view->getOperand(0);
  auto transpose = dyn_cast<graph::TransposeOp>(view);
  return transpose ? spreadView(place, transpose.getPermutation(), graph::rankOf(operand))
                   : reshapeView(place, shapeOf(view->getResult(0)), shapeOf(operand));
}

/// The order in which the axes of a value would lie if the transpose that takes it were row-major.
Axes orderWantedOf(Value value) {
  auto transpose = value.hasOneUse() ? dyn_cast<graph::TransposeOp>(*value.user_begin()) : nullptr;
  return transpose ? Axes(transpose.getPermutation()) : Axes();
}

} // namespace

std::optional<Destination> EntryScheduler::destinationOf(Value value) {
  if (!value.hasOneUse() || value.user_begin()->getBlock() != value.getParentBlock())
    return std::nullopt;
  OpOperand &use = *value.use_begin();
  Operation *user = use.getOwner();
  if (graph::isPermutation(user)) {
    std::optional<Destination> later = destinationOf(user->getResult(0));
    if (!later)
      return std::nullopt;
    later->target = beforeView(user, later->target);
    return later->target ? later : std::nullopt;
  }
  if (auto tiles = dyn_cast<graph::TilesOp>(user->getParentOp());
      tiles && isa<graph::YieldOp>(user)) {
    Value sum = tiles.getResult(use.getOperandNumber());
    if (!tiles.getSummed()[use.getOperandNumber()] || sum.getType() != value.getType())
      return std::nullopt;
    return Destination{.target = exprs.at(sum), .adds = earlierTiles(tiles), .delivers = value};
  }
  auto sum = dyn_cast<graph::BinaryOp>(user);
  graph::WriteOp write = sum && sum.getRhs() == value ? accumulatingWrite(sum) : nullptr;
  // A call that fails must leave the gradient as it was.
  if (!write || (lastFallible && !lastFallible->isBeforeInBlock(value.getDefiningOp())))
    return std::nullopt;
  return Destination{.target = slot(Slot::Gradient, write.getNameAttr(), value.getType()),
                     .accumulates = true,
                     .delivers = sum};
}

Expr EntryScheduler::placeInConcat(Value value, Type element) {
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (user->getBlock() != value.getParentBlock())
      continue;
    if (auto concat = dyn_cast<graph::ConcatOp>(user);
        concat && graph::elementOf(concat) == element) {
      Expr whole = storage.within[concat] = storage.allocate(concat, orderWantedOf(concat));
      Shape starts(graph::rankOf(concat));
      for (Value earlier : concat.getInputs().take_front(use.getOperandNumber()))
        starts[concat.getAxis()] += shapeOf(earlier)[concat.getAxis()];
      return sliceView(whole, starts, Axes(starts.size(), 1));
    }
    bool rearranges = graph::isPermutation(user);
    Type converted = isa<graph::ConvertOp>(user) ? graph::elementOf(user->getResult(0)) : Type();
    if (!rearranges &&
        !(element.isBF16() && converted && (converted == element || converted.isF32())))
      continue;
    if (Expr later = placeInConcat(user->getResult(0), element))
      return rearranges ? beforeView(user, later) : later;
  }
  return nullptr;
}

void EntryScheduler::reservePlaces(Operation *op) {
  if (!isa<AttendGradOp, graph::ConcatOp>(op))
    return;
  for (Value result : op->getResults().take_front(3))
    if (!storage.within.contains(result) && graph::maxElements(shapeOf(result)) > 0)
      if (Expr place = placeInConcat(result, graph::elementOf(result));
          place && hasAlignedRows(place, storage.facts))
        storage.within[result] = place;
}

void EntryScheduler::schedule(MultiplyOp op) {
  LibraryProduct product(storage, op, exprsOf(op->getOperands()));
  std::optional<Destination> destination =
      op.getBias() || !storage.facts.productsAddInPlace ? std::nullopt : destinationOf(op);
  if (!destination || !product.addTo(*destination))
    return define(op, product.store());
  exprs[op] = destination->target;
  delivered.insert(destination->delivers);
}

} // namespace gradc::plan
