#include "compiler/import/edits/MatrixLayers.h"

#include "compiler/import/edits/IntegerLayers.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr size_t maxViews = 8;

class LayerFinder {
public:
  explicit LayerFinder(Model &model) : model(model), producers(model.values.size()) {
    forEachNode(model.graph, [&](const NodeRecord &node) {
      for (ValueId output : node.outputs)
        if (output != noValue)
          producers[output] = &node;
    });
  }

  void search(Graph &graph) {
    for (const NodeRecord &node : graph.nodes) {
      MatrixLayer layer{&node, &graph, node.input(integerWeightInput(node).value_or(1))};
      if (node.input(0) != noValue && node.output(0) != noValue && describe(layer) &&
          isFloat(layer.type) && layer.inputs > 0 && layer.outputs > 0)
        layers.push_back(layer);
      for (const AttributeRecord &attribute : node.attributes)
        if (attribute.graph)
          search(*attribute.graph);
    }
  }

  std::vector<MatrixLayer> layers;

private:
  DataType storedType(ValueId id) const {
    return id == noValue ? DataType::Undefined : model.values[id].data.type;
  }

  bool isInitializer(ValueId id) const {
    return id != noValue && model.values[id].kind == ValueRecord::Kind::Initializer;
  }

  bool describe(MatrixLayer &layer) const {
    const NodeRecord &node = *layer.node;
    if (node.op == "MatMulNBits") {
      layer.inputs = node.integer("K");
      layer.outputs = node.integer("N");
      layer.type = storedType(node.input(2));
      layer.isPlain = false;
      // A byte holds at most eight weights.
      return isInitializer(layer.weight) && layer.outputs > 0 &&
             layer.inputs <= 8 * model.values[layer.weight].data.elements() / layer.outputs;
    }
    bool isInteger = integerWeightInput(node).has_value();
    if ((!isInteger && !llvm::is_contained({"MatMul", "Gemm", "FusedMatMul"}, node.op)) ||
        node.integer("transA") != 0 || node.integer("transBatchA") != 0)
      return false;
    const AttributeRecord *factor = node.attribute("alpha");
    layer.isPlain = !isInteger && (!factor || factor->reals == std::vector<float>{1});
    if (isInteger)
      layer.type = DataType::Float32;
    layer.inputsFirst = node.integer("transB") == 0;
    while (!isInitializer(layer.weight))
      if (layer.weight == noValue || layer.views.size() == maxViews || !stepBack(layer))
        return false;
    const StoredTensor &data = model.values[layer.weight].data;
    if (data.shape.size() != 2)
      return false;
    layer.inputs = data.shape[layer.inputsFirst ? 0 : 1];
    layer.outputs = data.shape[layer.inputsFirst ? 1 : 0];
    layer.type = layer.type == DataType::Undefined ? data.type : layer.type;
    layer.isPlain &= isFloat(data.type);
    return true;
  }

  bool stepBack(MatrixLayer &layer) const {
    const NodeRecord *view = producers[layer.weight];
    if (!view)
      return false;
    auto type = DataType::Undefined;
    if (view->op == "Transpose") {
      const AttributeRecord *order = view->attribute("perm");
      layer.inputsFirst ^= !order || order->integers != std::vector<int64_t>{0, 1};
    } else if (view->op == "Cast") {
      type = static_cast<DataType>(view->integer("to"));
    } else if (view->op == "DequantizeLinear") {
      type = static_cast<DataType>(view->integer("output_dtype"));
      type = type == DataType::Undefined ? storedType(view->input(1)) : type;
      layer.isPlain = false;
    } else if (view->op != "Identity") {
      return false;
    }
    layer.type = layer.type == DataType::Undefined ? type : layer.type;
    layer.views.push_back(view);
    layer.weight = view->input(0);
    return true;
  }

  const Model &model;
  std::vector<const NodeRecord *> producers;
};

} // namespace

std::vector<MatrixLayer> findMatrixLayers(Model &model) {
  LayerFinder finder(model);
  finder.search(model.graph);
  return std::move(finder.layers);
}

} // namespace gradc::importer
