#include "runtime/export/Prune.h"

#include "runtime/export/OnnxFields.h"

#include <algorithm>
#include <iterator>
#include <set>

namespace gradc::rt {
namespace {

using namespace field;
using Names = std::set<std::string_view>;

/// Adds every name that a node reads, also from inside its subgraphs.
void addUses(const Message &node, Names &names, int depth) {
  if (constexpr int maxDepth = 64; depth > maxDepth)
    fail(GRADC_INVALID_FILE, "the export template nests graphs more than ", maxDepth, " deep");
  for (const Bytes input : node.all(NodeInput))
    if (!input.empty())
      names.insert(asText(input));
  for (const Bytes attribute : node.all(NodeAttribute)) {
    for (const Field &field : node.nested(attribute).fields) {
      if (field.number != AttributeGraph && field.number != AttributeGraphs)
        continue;
      const Message graph = node.nested(field.payload);
      for (const Bytes inner : graph.all(GraphNode))
        addUses(graph.nested(inner), names, depth + 1);
      for (const Bytes output : graph.all(GraphOutput))
        names.insert(graph.nested(output).text(ValueName));
    }
  }
}

/// An inner tensor can become an output if the model states its type.
Field findOutput(const Message &graph, std::string_view name) {
  for (const uint64_t number : {GraphOutput, GraphValueInfo})
    for (const Bytes value : graph.all(number))
      if (graph.nested(value).text(ValueName) == name)
        return {.number = GraphOutput, .payload = value};
  std::string known;
  for (const Bytes value : graph.all(GraphOutput))
    known += concat(known.empty() ? "'" : ", '", graph.nested(value).text(ValueName), "'");
  fail(GRADC_INVALID_ARGUMENT, "the model has no output '", name,
       "', and no value_info for a tensor of that name: its outputs are ", known);
}

} // namespace

std::vector<Field> pruneGraph(const Message &graph, std::span<const char *const> outputs) {
  Names wanted;
  std::vector<Field> newOutputs;
  for (const char *name : outputs) {
    if (name == nullptr)
      fail(GRADC_INVALID_ARGUMENT, "the name of an output is a null pointer");
    if (wanted.insert(name).second)
      newOutputs.push_back(findOutput(graph, name));
  }

  // ONNX orders nodes so that producers come first.
  Names needed = wanted;
  const auto isNeeded = [&](Bytes name) { return needed.contains(asText(name)); };
  std::set<const std::byte *> liveNodes;
  const std::vector<Bytes> nodes = graph.all(GraphNode);
  for (auto bytes = nodes.rbegin(); bytes != nodes.rend(); ++bytes) {
    if (const Message node = graph.nested(*bytes);
        std::ranges::any_of(node.all(NodeOutput), isNeeded)) {
      liveNodes.insert(bytes->data());
      addUses(node, needed, 0);
    }
  }

  const auto isKept = [&](const Field &field) {
    const auto name = [&](uint64_t number) { return graph.nested(field.payload).text(number); };
    switch (field.number) {
    case GraphNode:
      return liveNodes.contains(field.payload.data());
    case GraphInitializer:
      return needed.contains(name(TensorName));
    case GraphInput:
      return needed.contains(name(ValueName));
    case GraphValueInfo:
      return needed.contains(name(ValueName)) && !wanted.contains(name(ValueName));
    default:
      return field.number != GraphOutput;
    }
  };
  std::vector<Field> fields;
  std::ranges::copy_if(graph.fields, std::back_inserter(fields), isKept);
  fields.insert(fields.end(), newOutputs.begin(), newOutputs.end());
  return fields;
}

} // namespace gradc::rt
