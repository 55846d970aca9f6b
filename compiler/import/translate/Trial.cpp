#include "compiler/import/translate/Trial.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// The patterns may be for parameters that the edits have yet to add.
ImportOptions withoutPatterns(ImportOptions options) {
  options.train = options.freeze = options.noDecay = {};
  options.lora = {};
  return options;
}

} // namespace

Trial::Trial(Model &model, const ImportOptions &given)
    : options(withoutPatterns(given)), plan(planParameters(model, options)),
      dimensions(model, options), translator(model, plan, options, context) {
  if (!llvm::all_of(model.graph.inputs, [&](ValueId id) { return dimensions.axesOf(id); }))
    dimensions.requireBound();
  translator.declareInputs(dimensions);
}

void Trial::translateAll() {
  for (const NodeRecord &node : translator.model.graph.nodes)
    translator.translateNode(node);
}

DeclaredType Trial::typeOf(ValueId id) {
  Tensor tensor = translator.valueOf(id);
  DeclaredType type;
  for (auto code = DataType::Float32; code <= DataType::Bfloat16;
       code = static_cast<DataType>(static_cast<int32_t>(code) + 1))
    if (byteWidth(code) != 0 && elementType(code, context) == tensor.element())
      type.element = code;
  type.shape.emplace();
  for (const Dim &extent : tensor.shape()) {
    if (extent.isStatic())
      type.shape->emplace_back(extent.constant());
    else
      type.shape->emplace_back(extent.asSymbol() ? extent.asSymbol()->name : "");
  }
  return type;
}

} // namespace gradc::importer
