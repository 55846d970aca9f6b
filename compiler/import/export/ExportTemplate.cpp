#include "compiler/import/export/ExportTemplate.h"

#include "compiler/import/export/ExactProducts.h"
#include "compiler/import/export/TidyGraph.h"
#include "compiler/import/read/Proto.h"
#include "compiler/import/roles/Declared.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::importer {
namespace {

class TemplateWriter {
public:
  TemplateWriter(const Model &model, const std::map<ValueId, std::string> &parameters)
      : model(model), parameters(parameters) {
    for (const ValueRecord &value : model.values)
      if (value.isReplaced)
        replaced.insert(value.name);
    // Another graph may have a tensor of the same name.
    for (const ValueRecord &value : model.values)
      if (!value.isReplaced)
        replaced.erase(value.name);
  }

  std::string write() {
    const onnx::ModelProto &source = *model.proto;
    onnx::ModelProto copy;
    copy.set_ir_version(std::max<int64_t>(source.ir_version(), 4));
    *copy.mutable_opset_import() = source.opset_import();
    copy.set_producer_name(source.producer_name());
    copy.set_producer_version(source.producer_version());
    copy.set_domain(source.domain());
    copy.set_model_version(source.model_version());
    copy.set_doc_string(source.doc_string());
    for (const onnx::StringStringEntryProto &entry : source.metadata_props())
      if (entry.key() != rolesKey)
        *copy.add_metadata_props() = entry;
    if (model.opset != 0 && llvm::none_of(source.opset_import(), [](const auto &opset) {
          return opset.domain().empty() || opset.domain() == "ai.onnx";
        }))
      copy.add_opset_import()->set_version(model.opset);
    onnx::StringStringEntryProto &version = *copy.add_metadata_props();
    version.set_key("gradc.export_template");
    bool holdsPacked = llvm::any_of(llvm::make_first_range(parameters), [&](ValueId id) {
      return packedBits(model.values[id].data.type) != 0;
    });
    version.set_value(holdsPacked ? "3" : "1");

    for (const onnx::FunctionProto &function : source.functions()) {
      onnx::FunctionProto &own = *copy.add_functions() = function;
      onnx::GraphProto noOutputs;
      for (auto [from, to] : llvm::zip(function.node(), *own.mutable_node())) {
        finishNode(from, to, /*record=*/nullptr);
        leaveTrainingMode(to, noOutputs);
      }
    }
    copyGraph(source.graph(), &model.graph, *copy.mutable_graph());
    for (const auto &[domain, opset] : addedDomains)
      if (llvm::none_of(copy.opset_import(),
                        [&](const auto &it) { return it.domain() == domain; })) {
        copy.add_opset_import()->set_domain(domain);
        copy.mutable_opset_import()->rbegin()->set_version(opset);
      }
    for (const auto &[id, name] : parameters)
      if (model.values[id].kind == ValueRecord::Kind::Initializer)
        describe(model.values[id].data, name, *copy.mutable_graph()->add_initializer());
    if (model.isEdited)
      declareEnds(*copy.mutable_graph());
    if (makeProductsExact(*copy.mutable_graph()) || model.isEdited)
      tidyGraph(*copy.mutable_graph());
    declareRoles(copy);
    return copy.ByteSizeLong() <= INT32_MAX ? copy.SerializeAsString() : "";
  }

private:
  static void describe(const StoredTensor &data, const std::string &name,
                       onnx::TensorProto &tensor) {
    tensor.set_name(name);
    tensor.set_data_type(static_cast<int32_t>(data.type));
    tensor.mutable_dims()->Add(data.shape.begin(), data.shape.end());
  }

  static void store(const StoredTensor &data, const std::string &name, onnx::TensorProto &tensor) {
    tensor.Clear();
    describe(data, name, tensor);
    tensor.set_raw_data(data.bytes.data.data(), data.bytes.data.size());
  }

  std::string nameOf(ValueId id) const {
    if (id == noValue)
      return "";
    const ValueRecord &value = model.values[id];
    return value.kind == ValueRecord::Kind::Initializer && parameters.contains(id)
               ? parameters.at(id)
               : value.name;
  }

  /// So that the export trains as this model did, whatever it has lost of the exporter's evidence.
  void declareRoles(onnx::ModelProto &copy) const {
    llvm::StringSet<> kept;
    for (const onnx::TensorProto &tensor : copy.graph().initializer())
      kept.insert(tensor.name());
    std::map<std::string, const TensorRole *> roles;
    for (auto [id, value] : llvm::enumerate(model.values))

      if (std::string name = nameOf(static_cast<ValueId>(id));
          value.isStored() && isFloat(value.data.type) && kept.contains(name))
        roles[name] = &value.role;
    onnx::StringStringEntryProto &entry = *copy.add_metadata_props();
    entry.set_key(rolesKey.str());
    entry.set_value(writeRoles(roles));
  }

  /// `graph` is what became of `source`, and null within a function or a dead node.
  void copyGraph(const onnx::GraphProto &source, const Graph *graph, onnx::GraphProto &copy) {
    copy.set_name(source.name());
    copy.set_doc_string(source.doc_string());
    for (const onnx::ValueInfoProto &input : source.input())
      if (!graph || !replaced.contains(input.name()))
        *copy.add_input() = input;
    *copy.mutable_output() = source.output();
    *copy.mutable_value_info() = source.value_info();
    *copy.mutable_sparse_initializer() = source.sparse_initializer();
    *copy.mutable_quantization_annotation() = source.quantization_annotation();

    DenseMap<const onnx::NodeProto *, const NodeRecord *> records;
    llvm::StringSet<> moved;
    if (graph) {
      moved = replaced;
      for (const NodeRecord &node : llvm::concat<const NodeRecord>(graph->nodes, graph->calls)) {
        records[node.origin] = &node;
        if (!node.origin && !node.inFunction) {
          writeAddedNode(node, *copy.add_node());
          moved.insert(nameOf(node.output(0)));
        }
      }
      for (ValueId id : graph->initializers) {
        const ValueRecord &value = model.values[id];
        bool isParameter = value.kind == ValueRecord::Kind::Initializer && parameters.contains(id);
        if (!isParameter && value.isAdded)
          store(value.data, value.name, *copy.add_initializer());
        if (isParameter || value.isAdded)
          moved.insert(value.name);
      }
    }
    for (const onnx::TensorProto &tensor : source.initializer())
      if (!moved.contains(tensor.name()))
        inlineData(tensor, *copy.add_initializer() = tensor);
    for (const onnx::NodeProto &node : source.node()) {
      bool isDropped = model.isEdited && graph && node.op_type() != "Constant";
      if (!records.contains(&node) &&
          (isDropped || (node.output_size() == 1 && moved.contains(node.output(0)))))
        continue;
      onnx::NodeProto &own = *copy.add_node() = node;
      finishNode(node, own, records.lookup(&node));
      if (const NodeRecord *record = records.lookup(&node);
          !record || !record->marks.usesBatchStatistics)
        leaveTrainingMode(own, copy);
    }
  }

  void writeAddedNode(const NodeRecord &record, onnx::NodeProto &node) {
    // No other node has the name of a new value.
    if (record.output(0) != noValue && model.values[record.output(0)].isAdded)
      node.set_name(nameOf(record.output(0)));
    node.set_op_type(record.op.str());
    if (!record.domain.empty()) {
      node.set_domain(record.domain.str());
      addedDomains[record.domain.str()] = record.opset;
    }
    for (ValueId input : record.inputs)
      node.add_input(nameOf(input));
    for (ValueId output : record.outputs)
      node.add_output(nameOf(output));
    for (const AttributeRecord &attribute : record.attributes)
      writeAttribute(attribute, *node.add_attribute());
    writeMarks(record.marks, node);
  }

  /// No node that an edit adds has a tensor, a graph or a list of reals.
  static void writeAttribute(const AttributeRecord &from, onnx::AttributeProto &to) {
    to.set_name(from.name.str());
    if (!from.texts.empty() && from.isSingle) {
      to.set_type(onnx::AttributeProto::STRING);
      to.set_s(from.texts.front().str());
    } else if (!from.texts.empty()) {
      to.set_type(onnx::AttributeProto::STRINGS);
      for (StringRef text : from.texts)
        to.add_strings(text.str());
    } else if (!from.reals.empty()) {
      to.set_type(onnx::AttributeProto::FLOAT);
      to.set_f(from.reals.front());
    } else if (from.isSingle) {
      to.set_type(onnx::AttributeProto::INT);
      to.set_i(from.integers.front());
    } else {
      to.set_type(onnx::AttributeProto::INTS);
      to.mutable_ints()->Add(from.integers.begin(), from.integers.end());
    }
  }

  static void declare(const ValueRecord &value, onnx::ValueInfoProto &info) {
    info.set_name(value.name);
    if (value.declared.element == DataType::Undefined)
      return;
    onnx::TypeProto::Tensor &type = *info.mutable_type()->mutable_tensor_type();
    type.Clear();
    type.set_elem_type(static_cast<int32_t>(value.declared.element));
    if (!value.declared.shape)
      return;
    onnx::TensorShapeProto &shape = *type.mutable_shape();
    for (const auto &axis : *value.declared.shape) {
      onnx::TensorShapeProto::Dimension &extent = *shape.add_dim();
      if (const auto *number = std::get_if<int64_t>(&axis))
        extent.set_dim_value(*number);
      else if (!std::get<std::string>(axis).empty())
        extent.set_dim_param(std::get<std::string>(axis));
    }
  }

  /// States the outputs and the types as they are after the edits.
  void declareEnds(onnx::GraphProto &graph) const {
    llvm::StringMap<const ValueRecord *> live;
    for (ValueId id : model.graph.inputs)
      live[model.values[id].name] = &model.values[id];
    for (const NodeRecord &node :
         llvm::concat<const NodeRecord>(model.graph.nodes, model.graph.calls))
      for (ValueId id : node.outputs)
        if (id != noValue && !node.inFunction)
          live[model.values[id].name] = &model.values[id];
    for (onnx::ValueInfoProto &input : *graph.mutable_input())
      if (const ValueRecord *value = live.lookup(input.name());
          value && value->kind == ValueRecord::Kind::Input)
        declare(*value, input);
    // An output that is no tensor, such as a classifier's map, keeps the type that the file gave
    // it.
    auto former = std::exchange(*graph.mutable_output(), {});
    for (ValueId id : model.graph.outputs) {
      onnx::ValueInfoProto &output = *graph.add_output();
      for (const onnx::ValueInfoProto &info : former)
        if (!model.values[id].isAdded && info.name() == model.values[id].name)
          output = info;
      declare(model.values[id], output);
    }
    auto earlier = std::exchange(*graph.mutable_value_info(), {});
    for (const onnx::ValueInfoProto &info : earlier)
      if (const ValueRecord *value = live.lookup(info.name());
          value && value->declared.element != DataType::Undefined)
        declare(*value, *graph.add_value_info());
  }

  void inlineData(const onnx::TensorProto &source, onnx::TensorProto &copy) const {
    auto found = model.tensors.find(&source);
    if (found == model.tensors.end())
      return;
    if (source.data_location() == onnx::TensorProto::EXTERNAL)
      store(found->second, source.name(), copy);
    else if (ArrayRef<std::byte> data = found->second.bytes.data;
             source.has_raw_data() && source.raw_data().empty())
      copy.set_raw_data(data.data(), data.size()); // The parser left it in the file.
  }

  void finishNode(const onnx::NodeProto &source, onnx::NodeProto &copy, const NodeRecord *record) {
    for (auto [from, to] : llvm::zip(source.attribute(), *copy.mutable_attribute())) {
      if (from.has_t())
        inlineData(from.t(), *to.mutable_t());
      if (!from.has_g())
        continue;
      const AttributeRecord *attribute = record ? record->attribute(from.name()) : nullptr;
      to.mutable_g()->Clear();
      copyGraph(from.g(), attribute ? attribute->graph : nullptr, *to.mutable_g());
    }
    if (record) {
      copy.clear_input();
      for (ValueId id : record->inputs)
        copy.add_input(nameOf(id));
      for (auto [id, name] : llvm::zip(record->outputs, *copy.mutable_output()))
        name = nameOf(id);
      writeMarks(record->marks, copy);
    }
  }

  /// In inference mode BatchNormalization has one output, and the statistics stay as they are.
  static void leaveTrainingMode(onnx::NodeProto &node, onnx::GraphProto &graph) {
    if (node.op_type() == "Dropout" && node.input_size() == 3)
      node.mutable_input()->RemoveLast();
    if (node.op_type() != "BatchNormalization" || node.input_size() != 5)
      return;
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.name() == "training_mode")
        attribute.set_i(0);
    for (; node.output_size() > 1; node.mutable_output()->RemoveLast()) {
      int last = node.output_size() - 1;
      bool isOutput = llvm::any_of(graph.output(), [&](const onnx::ValueInfoProto &output) {
        return output.name() == node.output(last);
      });
      if (!isOutput)
        continue;
      onnx::NodeProto &identity = *graph.add_node();
      identity.set_op_type("Identity");
      identity.add_input(node.input(4 - last % 2));
      identity.add_output(node.output(last));
    }
  }

  const Model &model;
  const std::map<ValueId, std::string> &parameters;
  llvm::StringSet<> replaced;
  /// Those of the nodes that edits added, with their opsets.
  std::map<std::string, int64_t> addedDomains;
};

} // namespace

std::string exportTemplate(const Model &model, const std::map<ValueId, std::string> &parameters) {
  return TemplateWriter(model, parameters).write();
}

} // namespace gradc::importer
