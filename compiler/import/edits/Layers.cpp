#include "compiler/import/edits/Layers.h"

using namespace mlir;

namespace gradc::importer {

Producers::Producers(Model &model) {
  for (NodeRecord &node : model.graph.nodes)
    for (ValueId output : node.outputs)
      if (output != noValue)
        nodes[output] = &node;
}

std::variant<LinearLayer, const NodeRecord *> findLayerBefore(Model &model, ValueId value,
                                                              ArrayRef<StringRef> passed) {
  Producers producers(model);
  auto isStored = [&](ValueId id) { return id != noValue && model.values[id].isStored(); };
  NodeRecord *node = producers[value];
  while (node && llvm::is_contained(passed, node->op))
    node = producers[node->input(0)];
  const NodeRecord *stop = node;

  LinearLayer layer;
  if (node && node->op == "Add" && isStored(node->input(0)) != isStored(node->input(1))) {
    layer.addition = node;
    node = producers[node->input(isStored(node->input(0)) ? 1 : 0)];
  }
  if (!node || !node->domain.empty() || !llvm::is_contained({"Gemm", "MatMul", "Conv"}, node->op))
    return stop;
  layer.product = node;
  layer.weight = node->input(1);
  for (const NodeRecord *view = producers[layer.weight];
       view && (view->op == "Identity" || view->op == "Transpose");
       view = producers[layer.weight]) {
    const AttributeRecord *order = view->attribute("perm");
    layer.isTransposed ^= view->op == "Transpose" && !(order && llvm::is_sorted(order->integers));
    layer.weight = view->input(0);
  }
  if (!isStored(layer.weight))
    return stop;
  const StoredTensor &data = model.values[layer.weight].data;
  bool fits =
      node->op == "Conv" ? data.shape.size() > 2 && !layer.isTransposed : data.shape.size() == 2;
  if (!fits || !isFloat(data.type) || data.elements() == 0)
    return stop;
  return layer;
}

ValueId firstFloatOutput(const Model &model) {
  for (ValueId id : model.graph.outputs)
    if (DataType type = model.values[id].declared.element;
        type == DataType::Undefined || isFloat(type))
      return id;
  return model.graph.outputs.front();
}

StoredTensor freshWeight(DataType type, ArrayRef<int64_t> shape, size_t outputAxis) {
  constexpr int64_t maxElements = int64_t{1} << 30;
  int64_t inputs = 1;
  for (auto [axis, extent] : llvm::enumerate(shape))
    inputs *= axis == outputAxis ? 1 : extent;
  if (shape[outputAxis] < 1 || inputs < 1 || shape[outputAxis] > maxElements / inputs)
    throw Error("a new layer must have from 1 to 2^30 weights, not " + std::to_string(inputs) +
                " for each of " + std::to_string(shape[outputAxis]) + " outputs");
  return randomTensor(type, shape, 1 / std::sqrt(static_cast<double>(inputs)), "last layer");
}

StoredTensor filledTensor(DataType type, ArrayRef<int64_t> shape, double value) {
  return realTensor(type, shape, [&](int64_t) { return value; });
}

} // namespace gradc::importer
