// Writes what runtime/export/Adapters.cpp reads. docs/formats.md has the format.
#include "compiler/import/edits/Adapters.h"
#include "compiler/import/export/TidyGraph.h"
#include "compiler/import/read/Proto.h"
#include "compiler/import/roles/Declared.h"
#include "dialects/graph/Builder.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// Gives each layer back the result that its sum took over, which leaves the adapter unused.
void bypass(onnx::GraphProto &graph, const llvm::StringSet<> &sums) {
  llvm::StringMap<std::string> originalNames;
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    // A sum and the layer that it adds to have swapped the names of their results.
    if (node.op_type() == "Add" && sums.contains(node.input(0))) {
      originalNames[node.input(0)] = node.output(0);
      node.set_output(0, "");
    }
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        bypass(*attribute.mutable_g(), sums);
  }
  for (onnx::NodeProto &node : *graph.mutable_node())
    for (std::string &output : *node.mutable_output())
      if (auto found = originalNames.find(output); found != originalNames.end())
        output = found->second;
}

} // namespace

void mergeInTemplate(ImportedModel &imported, std::vector<MergeableAdapter> adapters) {
  std::string &exportTemplate = imported.exportTemplate;
  onnx::ModelProto model;
  if (adapters.empty() || exportTemplate.empty() || !model.ParseFromString(exportTemplate))
    return;
  // An export fills in only parameters. A weight that became a constant keeps its adapter's nodes.
  llvm::StringSet<> parameters;
  for (graph::DeclareOp parameter : declarationsOf(*imported.module, graph::Slot::Parameter))
    parameters.insert(parameter.getName());
  std::erase_if(adapters, [&](const MergeableAdapter &adapter) {
    return !parameters.contains(adapter.weight) || !parameters.contains(adapter.down);
  });
  for (onnx::StringStringEntryProto &entry : *model.mutable_metadata_props())
    if (entry.key() == "gradc.export_template" && entry.value() == "1")
      entry.set_value("2");
  llvm::StringSet<> sums;
  for (const MergeableAdapter &adapter : adapters) {
    sums.insert_range(adapter.sums);
    const std::string fields[] = {adapter.weight, adapter.down, adapter.up,
                                  llvm::formatv("{0:E17}", adapter.scale),
                                  adapter.inputsFirst ? "inputs" : "outputs"};
    onnx::StringStringEntryProto &entry = *model.add_metadata_props();
    entry.set_key("gradc.adapter");
    entry.set_value(llvm::join(ArrayRef(fields), StringRef("\0", 1)));
  }
  bypass(*model.mutable_graph(), sums);
  tidyGraph(*model.mutable_graph());
  forgetRolesOfAbsent(model);
  exportTemplate = model.SerializeAsString();
}

} // namespace gradc::importer
