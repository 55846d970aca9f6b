#include "passes/graph/rows/Demand.h"

#include "passes/graph/recompose/Matching.h"

using namespace mlir;

namespace gradc::graph {

Demand::Demand(EntryOp entry, const EarlyValues &early, RowSets &sets)
    : sets(sets), placements(findPlacements(entry, early)) {
  if (!placements.empty())
    for (Operation &op : llvm::reverse(*entry.getBody()))
      visit(&op);
}

const Placement *Demand::placementOf(Value value) const {
  auto found = placements.find(value);
  return found == placements.end() ? nullptr : &found->second;
}

void Demand::need(Value value, const std::optional<Placement> &placement, Need need) {
  const Placement *own = placementOf(value);
  if (!own)
    return;
  need.rows = placement == *own ? need.rows : nullptr;
  auto [found, isFirst] = needs.try_emplace(value, need);
  if (Need &all = found->second; !isFirst && all.rows)
    all = {sets.either(all.rows, need.rows), need.cause};
}

void Demand::visit(Operation *op) {
  // A cut only follows its value, and shows it to no one.
  if (isa<CutOp>(op))
    return;
  auto attention = dyn_cast<AttentionOp>(op);
  if (attention ? visitAttention(attention) : visitRowByRow(op) || visitSelection(op))
    return;
  op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      need(operand, std::nullopt, {nullptr, op});
  });
}

const RowSet *Demand::unmasked(OpOperand &use, const Placement &placement, const RowSet *rows) {
  Operation *op = use.getOwner();
  unsigned index = use.getOperandNumber();
  if (!placementOf(use.get()))
    return rows;
  if (isa<SelectOp>(op) && index > 0)
    return sets.where(op->getOperand(0), index == 1, placement, rows);
  if (producer(op->getResult(0), BinaryKind::Mul))
    return sets.where(op->getOperand(1 - index), true, placement, rows);
  return rows;
}

bool Demand::visitRowByRow(Operation *op) {
  const Placement *placement = op->getNumResults() > 0 ? placementOf(op->getResult(0)) : nullptr;
  auto operands = placement ? operandPlacements(op, *placement) : std::nullopt;
  auto feature = dyn_cast<FeatureOp>(op);
  if (!operands || (feature && !feature.getBySample()))
    return false;
  // One that keeps the samples may still choose among their positions.
  if (const Placement *ofInput = placementOf(op->getOperand(0));
      isa<SliceOp, GatherOp>(op) && ofInput && operands->front() != *ofInput)
    return false;
  Need own = needs.lookup(op->getResult(0));
  if (own.rows && !feature)
    packed.insert(op);
  for (auto [use, found] : llvm::zip(op->getOpOperands(), *operands))
    need(use.get(), found,
         {found ? unmasked(use, *found, own.rows) : nullptr, own.rows ? op : own.cause});
  return true;
}

bool Demand::visitAttention(AttentionOp op) {
  const Placement *placement = placementOf(op);
  Shape scores = shapeOf(op.getBias());
  if (!placement || *placement != tokensIn(op) || llvm::any_of(scores, [](const Dim &extent) {
        return extent.lower() < 1 || extent.isComputed();
      }))
    return false;
  Need own = needs.lookup(op);
  if (own.rows)
    packed.insert(op);
  Need ofKeys{keys[op] = sets.keysFor(op, own.rows), own.rows ? op : own.cause};
  need(op.getQuery(), *placement, own);
  for (Value tensor : {op.getKey(), op.getValue()})
    need(tensor, tokensIn(tensor), ofKeys);
  for (Value ofScores : op->getOperands().drop_front(3))
    need(ofScores, std::nullopt, {nullptr, op});
  return true;
}

bool Demand::visitSelection(Operation *op) {
  const Placement *placement =
      isa<SliceOp, GatherOp>(op) ? placementOf(op->getOperand(0)) : nullptr;
  if (!placement)
    return false;
  const RowSet *rows = nullptr;
  if (auto slice = dyn_cast<SliceOp>(op))
    rows = sets.slicedBy(slice, *placement, rowsOf(slice), placements.lookup(slice));
  else
    rows = sets.gatheredBy(cast<GatherOp>(op), *placement);
  need(op->getOperand(0), *placement, {rows, op});
  for (Value index : op->getOperands().drop_front())
    need(index, std::nullopt, {nullptr, op});
  return true;
}

} // namespace gradc::graph
