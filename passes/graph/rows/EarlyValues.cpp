#include "passes/graph/rows/EarlyValues.h"

#include "dialects/graph/ComputedExtents.h"

using namespace mlir;

namespace gradc::graph {
namespace {

/// Bounds the recursion of all that follows a light value to its sources.
constexpr int deepest = 256;

} // namespace

bool isHeavy(Operation *op) {
  return isa<ContractOp, ConvOp, AttentionOp, LinearCrossEntropyOp, HostOp>(op) ||
         op->getNumRegions() > 0;
}

FrozenReads::FrozenReads(ModuleOp module) {
  for (DeclareOp declared : module.getOps<DeclareOp>())
    if (declared.isFrozen())
      names.insert({declared.getSlot(), declared.getNameAttr()});
}

EarlyValues::EarlyValues(EntryOp entry)
    : b(NameLoc::get(StringAttr::get(entry.getContext(), "packing")), entry.getContext()) {
  FrozenReads frozen(entry->getParentOfType<ModuleOp>());
  for (Operation &op : *entry.getBody()) {
    Fact fact;
    bool light = !isHeavy(&op) && !isa<FeatureOp>(op) && !namesComputed(&op);
    if (auto read = dyn_cast<ReadOp>(op)) {
      fact.isRandom = read.getSlot() == Slot::Setting;
      light &= fact.isRandom || frozen.contains(read);
    }
    for (Value operand : op.getOperands()) {
      light &= isLight(operand);
      fact.depth = std::max(fact.depth, facts.lookup(operand).depth + 1);
      fact.isRandom |= facts.lookup(operand).isRandom;
    }
    if (light && fact.depth <= deepest)
      for (Value result : op.getResults())
        facts[result] = fact;
  }
  b.setInsertionPointToStart(entry.getBody());
  prologueEnd = b.dim(0).value().getDefiningOp();
  b.setInsertionPoint(prologueEnd);
}

Tensor EarlyValues::hoisted(Value value) {
  if (Operation *op = value.getDefiningOp(); moved.insert(op).second) {
    for (Value operand : op->getOperands())
      hoisted(operand);
    op->moveBefore(prologueEnd);
  }
  return b(value);
}

} // namespace gradc::graph
