#include "compiler/import/export/TidyGraph.h"

#include "compiler/import/read/Model.h"
#include "compiler/import/read/Proto.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// The node's inputs and whatever its graphs use from outside. They may have tensors of their own
/// under an outer name, as the branches of a merged decoder do.
void forEachUse(const onnx::NodeProto &node, function_ref<void(const std::string &)> visit) {
  llvm::for_each(node.input(), visit);
  for (const onnx::AttributeProto &attribute : node.attribute()) {
    const onnx::GraphProto &graph = attribute.g();
    llvm::StringSet<> own;
    for (const onnx::ValueInfoProto &input : graph.input())
      own.insert(input.name());
    for (const onnx::TensorProto &tensor : graph.initializer())
      own.insert(tensor.name());
    for (const onnx::NodeProto &inner : graph.node())
      own.insert_range(inner.output());
    auto visitIfOuter = [&](const std::string &name) {
      if (!own.contains(name))
        visit(name);
    };
    for (const onnx::ValueInfoProto &output : graph.output())
      visitIfOuter(output.name());
    for (const onnx::NodeProto &inner : graph.node())
      forEachUse(inner, visitIfOuter);
  }
}

void sortAndPruneNodes(onnx::GraphProto &proto) {
  llvm::StringMap<ValueId> ids = {{"", noValue}};
  auto idOf = [&](StringRef name) {
    return ids.try_emplace(name, static_cast<ValueId>(ids.size())).first->second;
  };
  Graph graph;
  for (const onnx::NodeProto &node : proto.node()) {
    NodeRecord &record = graph.nodes.emplace_back(NodeRecord{.name = node.name(), .origin = &node});
    forEachUse(node, [&](const std::string &name) { record.inputs.push_back(idOf(name)); });
    llvm::append_range(record.outputs, llvm::map_range(node.output(), idOf));
  }
  for (const onnx::ValueInfoProto &output : proto.output())
    graph.outputs.push_back(idOf(output.name()));
  sortAndPrune(graph);

  google::protobuf::RepeatedPtrField<onnx::NodeProto> sorted;
  for (const NodeRecord &record : graph.nodes)
    *sorted.Add() = *record.origin;
  *proto.mutable_node() = std::move(sorted);
}

template <typename List, typename Predicate>
void eraseIf(List &list, Predicate predicate) {
  list.erase(std::remove_if(list.begin(), list.end(), predicate), list.end());
}

} // namespace

void tidyGraph(onnx::GraphProto &graph) {
  for (onnx::NodeProto &node : *graph.mutable_node())
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        tidyGraph(*attribute.mutable_g());
  sortAndPruneNodes(graph);

  llvm::StringSet<> used;
  llvm::StringSet<> defined;
  for (const onnx::NodeProto &node : graph.node()) {
    forEachUse(node, [&](const std::string &name) { used.insert(name); });
    defined.insert_range(node.output());
  }
  for (const onnx::ValueInfoProto &output : graph.output())
    used.insert(output.name());
  for (const onnx::TensorProto &tensor : graph.initializer())
    defined.insert(tensor.name());
  // Older models list their initializers among the inputs, with shapes that may have changed.
  eraseIf(*graph.mutable_input(),
          [&](const auto &input) { return defined.contains(input.name()); });
  eraseIf(*graph.mutable_initializer(),
          [&](const auto &tensor) { return !used.contains(tensor.name()); });
}

} // namespace gradc::importer
