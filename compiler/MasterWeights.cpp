#include "compiler/MasterWeights.h"

#include "compiler/import/read/Model.h"
#include "dialects/graph/Builder.h"
#include "support/Elements.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc {
namespace {

SharedBytes asFloat32(ArrayRef<std::byte> narrow, Type element) {
  size_t count = narrow.size() / byteWidth(element);
  std::vector<std::byte> wide(count * sizeof(float));
  rt::convertFloats(GRADC_FLOAT32, wide.data(), element.isF16() ? GRADC_FLOAT16 : GRADC_BFLOAT16,
                    narrow.data(), count);
  return importer::ownBytes(std::move(wide));
}

/// Makes a value float32, and rounds it again for its users.
void widen(Value value) {
  Type narrow = elementOf(value);
  auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  graph::Builder b(value.getLoc(), value.getContext());
  b.setInsertionPointAfterValue(value);
  value.setType(tensorType(shapeOf(value), b.getF32Type()));
  Value rounded = b(value).convert(narrow);
  for (OpOperand *use : uses) {
    // A lookup rounds only its rows, and its gradient can still be kept as rows.
    if (isa<GatherOp, EmbeddingOp>(use->getOwner()) && value.getDefiningOp<ReadOp>())
      widen(use->getOwner()->getResult(0));
    else
      use->set(rounded);
  }
}

} // namespace

void keepMasterWeights(ImportedModel &model) {
  ModuleOp module = *model.module;
  Type f32 = Float32Type::get(module.getContext());
  DenseSet<StringAttr> masters;
  for (DeclareOp parameter : declarationsOf(module, Slot::Parameter)) {
    Type element = elementOf(parameter.getType());
    if (!parameter.getDifferentiable() || !(element.isF16() || element.isBF16()))
      continue;
    masters.insert(parameter.getNameAttr());
    parameter.setType(tensorType(shapeOf(parameter.getType()), f32));
    model.weights.add(parameter.getName(),
                      asFloat32(model.weights.bytes(parameter.getName()), element));
  }
  auto isMaster = [&](auto op) {
    return op.getSlot() == Slot::Parameter && masters.contains(op.getNameAttr());
  };
  module.walk([&](ReadOp read) {
    if (isMaster(read))
      widen(read);
  });
  module.walk([&](WriteOp write) {
    graph::Builder b(write.getLoc(), write);
    if (isMaster(write))
      write.getValueMutable().assign(b(write.getValue()).convert(f32));
  });
}

} // namespace gradc
