#include "compiler/import/export/ExactProducts.h"

#include "compiler/import/read/Proto.h"

#include <llvm/ADT/StringMap.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// All of the ops agree in this.
constexpr int activationZero = 2;
constexpr StringLiteral offsetName = "gradc/unsigned_offset";

void addNode(onnx::GraphProto &graph, const std::string &op, ArrayRef<std::string> inputs,
             const std::string &output, int type = 0) {
  onnx::NodeProto &node = *graph.add_node();
  node.set_op_type(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(output);
  if (type == 0)
    return;
  onnx::AttributeProto &to = *node.add_attribute();
  to.set_name("to");
  to.set_type(onnx::AttributeProto::INT);
  to.set_i(type);
}

} // namespace

bool makeProductsExact(onnx::GraphProto &graph) {
  llvm::StringMap<int> types;
  for (const onnx::TensorProto &tensor : graph.initializer())
    types[tensor.name()] = tensor.data_type();
  std::set<std::string> shifted;
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    auto [weight, weightZero] =
        node.op_type() == "MatMulInteger" ? std::pair(1, 3) : std::pair(3, 5);
    if (!llvm::is_contained({"MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul"},
                            node.op_type()) ||
        node.input_size() <= weightZero ||
        types.lookup(node.input(activationZero)) != onnx::TensorProto::UINT8 ||
        types.lookup(node.input(weight)) != onnx::TensorProto::INT8 ||
        types.lookup(node.input(weightZero)) != onnx::TensorProto::INT8)
      continue;
    for (int index : {weight, weightZero}) {
      shifted.insert(node.input(index));
      *node.mutable_input(index) += "/unsigned";
    }
  }
  for (const std::string &name : shifted) {
    addNode(graph, "Cast", name, name + "/wide", onnx::TensorProto::INT32);
    addNode(graph, "Add", {name + "/wide", offsetName.str()}, name + "/shifted");
    addNode(graph, "Cast", name + "/shifted", name + "/unsigned", onnx::TensorProto::UINT8);
  }
  if (!shifted.empty() && !types.contains(offsetName)) {
    onnx::TensorProto &offset = *graph.add_initializer();
    offset.set_name(offsetName.str());
    offset.set_data_type(onnx::TensorProto::INT32);
    offset.add_int32_data(128);
  }
  return !shifted.empty();
}

} // namespace gradc::importer
