#include "codegen/Interface.h"

#include "dialects/graph/ComputedExtents.h"

#include <gradc/abi.h>

using namespace mlir;
using gradc::graph::Slot;

namespace gradc::codegen {
namespace {

Slot declaringSlot(Slot slot) {
  if (slot == Slot::Input || slot == Slot::InputGradient)
    return Slot::Input;
  if (slot == Slot::Features)
    return slot;
  return slot == Slot::Output || slot == Slot::OutputGradient ? Slot::Output : Slot::Parameter;
}

} // namespace

Interface::Interface(ModuleOp module)
    : inputs(declarationsOf(module, Slot::Input)), outputs(declarationsOf(module, Slot::Output)),
      parameters(declarationsOf(module, Slot::Parameter)) {
  for (const auto *table : {&inputs, &outputs, &parameters})
    for (int64_t i = 0; graph::DeclareOp tensor : *table)
      tensors[{static_cast<unsigned>(tensor.getSlot()), tensor.getNameAttr()}] = i++;

  for (graph::DeclareOp declared : declarationsOf(module, Slot::Features)) {
    int64_t index =
        declared.getName() == "train" ? GRADC_ABI_TRAINING_FEATURES : GRADC_ABI_EVALUATION_FEATURES;
    features[index] = declared;
    tensors[{static_cast<unsigned>(Slot::Features), declared.getNameAttr()}] = index;
  }

  auto addNumber = [&](const graph::Dim &dim) {
    const graph::DimAtom *symbol = dim.asSymbol();
    return symbol && numbers.try_emplace(symbol->name, numbers.size()).second;
  };
  for (graph::DeclareOp input : inputs)
    for (const graph::Dim &extent : graph::shapeOf(input.getType()))
      if (addNumber(extent))
        dimensions.push_back(*extent.asSymbol());
  for (graph::DeclareOp parameter : parameters)
    if (parameter.getMaxRows())
      addNumber(plan::storedRowsOf(parameter));
  module.walk([&](plan::BindOp op) {
    if (isa<plan::PartitionOp>(op->getParentOp()) && addNumber(op.getDimension()[0]))
      computed.push_back(op.symbol());
  });
  firstTileIndex = dimensionSlots();

  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<graph::RequireOp, plan::CheckOp>(op))
      messages.try_emplace(cast<StringAttr>(*op->getInherentAttr("message")), messages.size());
    if (auto constant = dyn_cast<plan::ConstantOp>(op))
      addConstant(cast<DenseElementsAttr>(constant.getValue()));
    if (auto host = dyn_cast<plan::HostOp>(op))
      hostCalls.try_emplace(host, hostCalls.size());
    if (auto binding = dyn_cast<plan::BindOp>(op)) {
      addNumber(binding.getDimension()[0]);
      if (binding->hasAttr(graph::indexMark))
        boundIndices.insert(binding.symbol().name);
    }
    auto tiles = dyn_cast<plan::TilesOp>(op);
    if (tiles)
      llvm::for_each(tiles.getIndices(), addNumber);
    if ((isa<plan::LaunchOp>(op) || (tiles && tiles.getParallel())) &&
        !plan::parallelTilesAround(op))
      launches.try_emplace(op, launches.size());
  });
}

void Interface::addConstant(DenseElementsAttr value) {
  if (!constantOffsets.try_emplace(value, constantBytes.size()).second)
    return;
  if (value.getElementType().isInteger(1))
    constantBytes.append(value.value_begin<bool>(), value.value_end<bool>());
  else
    constantBytes.append(value.getRawData().begin(), value.getRawData().end());
  constantBytes.resize(llvm::alignTo(constantBytes.size(), GRADC_ABI_ALIGNMENT));
}

int64_t Interface::flagsOf(plan::PartitionOp partition) const {
  auto changes = [&](plan::SlotOp slot) {
    if (slot.getSlot() != Slot::Parameter)
      return slot.getSlot() == Slot::Setting;
    graph::DeclareOp parameter = parameters[tensorNumber(Slot::Parameter, slot.getNameAttr())];
    return !parameter.isFrozen();
  };
  int64_t flags = partition.getBackward() ? GRADC_ABI_BACKWARD : 0;
  partition.walk([&](Operation *op) {
    flags |= isa<plan::HostOp>(op) ? GRADC_ABI_CALLS_HOST : 0;
    flags |= isa<plan::HostOp, plan::IfOp, plan::BindOp>(op) ? GRADC_ABI_WAITS : 0;
    for (Value buffer : op->getOperands())
      if (auto slot = buffer.getDefiningOp<plan::SlotOp>())
        flags |= (slot.getSlot() == Slot::Input ? GRADC_ABI_READS_INPUTS : 0) |
                 (changes(slot) ? GRADC_ABI_READS_STATE : 0);
  });
  return flags;
}

int64_t Interface::dimensionNumber(StringRef name) const {
  auto found = numbers.find(name);
  if (found == numbers.end())
    throw Error("no input has the dimension '" + name.str() +
                "' as one of its axes; fix it with --dim " + name.str() + "=N");
  return found->second;
}

int64_t Interface::tensorNumber(Slot slot, StringAttr name) const {
  auto found = tensors.find({static_cast<unsigned>(declaringSlot(slot)), name});
  if (found == tensors.end())
    throw Error("no " + stringifyEnum(declaringSlot(slot)).str() + " '" + name.str() +
                "' is declared");
  return found->second;
}

} // namespace gradc::codegen
