#include "compiler/import/edits/ModelEditor.h"

#include <llvm/Support/xxhash.h>

#include <random>
#include <span>

using namespace mlir;

namespace gradc::importer {

StoredTensor integerTensor(ArrayRef<int64_t> shape, ArrayRef<int64_t> values) {
  auto bytes = std::as_bytes(std::span(values.data(), values.size()));
  return {DataType::Int64, {shape.begin(), shape.end()}, ownBytes({bytes.begin(), bytes.end()})};
}

StoredTensor realTensor(DataType type, ArrayRef<int64_t> shape,
                        function_ref<double(int64_t)> element) {
  StoredTensor tensor{type, {shape.begin(), shape.end()}};
  int64_t width = byteWidth(type);
  std::vector<std::byte> bytes(tensor.elements() * width);
  const llvm::fltSemantics &format = type == DataType::Float16    ? APFloat::IEEEhalf()
                                     : type == DataType::Bfloat16 ? APFloat::BFloat()
                                     : type == DataType::Float32  ? APFloat::IEEEsingle()
                                                                  : APFloat::IEEEdouble();
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    APFloat value(element(i));
    bool isInexact = false;
    value.convert(format, APFloat::rmNearestTiesToEven, &isInexact);
    uint64_t bits = value.bitcastToAPInt().getZExtValue();
    std::memcpy(&bytes[i * width], &bits, width);
  }
  tensor.bytes = ownBytes(std::move(bytes));
  return tensor;
}

StoredTensor randomTensor(DataType type, ArrayRef<int64_t> shape, double bound, StringRef seed) {
  // The standard fixes this generator, but not what its distributions do with it.
  std::mt19937_64 random(llvm::xxh3_64bits(seed));
  return realTensor(type, shape, [&](int64_t) {
    return bound * (std::ldexp(static_cast<double>(random() >> 11), -52) - 1);
  });
}

AttributeRecord integerAttribute(StringLiteral name, int64_t value) {
  return {
      .kind = AttributeRecord::Kind::Integers, .name = name, .integers = {value}, .isSingle = true};
}

AttributeRecord realAttribute(StringLiteral name, float value) {
  return {.kind = AttributeRecord::Kind::Reals, .name = name, .reals = {value}, .isSingle = true};
}

AttributeRecord integersAttribute(StringLiteral name, std::vector<int64_t> values) {
  return {.kind = AttributeRecord::Kind::Integers, .name = name, .integers = std::move(values)};
}

ModelEditor::ModelEditor(Model &model, StringLiteral flag)
    : model(model), flag(flag), valueCount(model.values.size()) {
  for (const ValueRecord &value : model.values)
    takenNames.insert(value.name);
  forEachNode(model.graph, [&](const NodeRecord &node) { takenNames.insert(node.name); });
}

ValueId ModelEditor::addValue(const std::string &name, ValueRecord::Kind kind, StoredTensor data) {
  std::string unique = name;
  while (!takenNames.insert(unique).second)
    unique = name + "_" + std::to_string(++lastNumbers[name]);
  auto id = static_cast<ValueId>(model.values.size());
  model.values.push_back({.kind = kind,
                          .name = unique,
                          .data = std::move(data),
                          .isAdded = true,
                          .addedBy = StringRef(flag)});
  if (kind != ValueRecord::Kind::Computed)
    model.graph.initializers.push_back(id);
  return id;
}

ValueId ModelEditor::addInitializer(const std::string &name, StoredTensor data, TensorRole role) {
  ValueId id = addValue(name, ValueRecord::Kind::Initializer, std::move(data));
  model.values[id].role = std::move(role);
  return id;
}

ValueId ModelEditor::addParameter(const std::string &name, StoredTensor data) {
  return addInitializer(name, std::move(data),
                        {.kind = Role::Parameter, .evidence = ("added by " + flag).str()});
}

ValueId ModelEditor::addStatistic(const std::string &name, StoredTensor data) {
  return addInitializer(name, std::move(data),
                        {.kind = Role::Buffer,
                         .evidence = ("a statistic for " + flag).str(),
                         .isStatistic = true,
                         .isFitted = true});
}

ValueId ModelEditor::addConstant(const std::string &name, StoredTensor data) {
  return addValue(name, ValueRecord::Kind::Constant, std::move(data));
}

ValueId ModelEditor::addIntegers(const std::string &name, ArrayRef<int64_t> values) {
  return addConstant(name, integerTensor({std::ssize(values)}, values));
}

ValueId ModelEditor::addNode(const std::string &name, StringLiteral op, ArrayRef<ValueId> inputs,
                             std::vector<AttributeRecord> attributes) {
  ValueId result = addValue(name, ValueRecord::Kind::Computed, {});
  computeInstead(result, op, inputs, std::move(attributes));
  return result;
}

NodeRecord &ModelEditor::addCopy(const NodeRecord &node) {
  NodeRecord &copy = addedNodes.emplace_back(graph, node).second;
  for (ValueId &output : copy.outputs)
    if (output != noValue)
      output = addValue(model.values[output].name, ValueRecord::Kind::Computed, {});
  copy.origin = nullptr;
  return copy;
}

void ModelEditor::computeInstead(ValueId id, StringRef op, ArrayRef<ValueId> inputs,
                                 std::vector<AttributeRecord> attributes) {
  addedNodes.emplace_back(graph, NodeRecord{.name = model.values[id].name,
                                            .op = op,
                                            .opset = opset(),
                                            .inputs = {inputs.begin(), inputs.end()},
                                            .outputs = {id},
                                            .attributes = std::move(attributes)});
  model.values[id].kind = ValueRecord::Kind::Computed;
}

ValueId ModelEditor::addNodeWithAxes(const std::string &name, StringLiteral op, ValueId input,
                                     ArrayRef<int64_t> axes, int64_t inputSince,
                                     std::vector<AttributeRecord> attributes) {
  if (opset() >= inputSince)
    return addNode(name, op, {input, addIntegers(name + "/axes", axes)}, std::move(attributes));
  attributes.push_back(integersAttribute("axes", axes.vec()));
  return addNode(name, op, input, std::move(attributes));
}

void ModelEditor::replace(NodeRecord &node, StringLiteral op, ArrayRef<ValueId> inputs,
                          std::vector<AttributeRecord> attributes) const {
  node.op = op;
  node.opset = opset();
  node.inputs = llvm::to_vector<4>(inputs);
  node.attributes = std::move(attributes);
  node.origin = nullptr;
}

void ModelEditor::interpose(ValueId value, function_ref<ValueId()> build) {
  size_t earlier = addedNodes.size();
  ValueId result = build();
  bool isComputed = model.values[value].kind == ValueRecord::Kind::Computed;
  auto redirect = [&](NodeRecord &node) { llvm::replace(node.inputs, value, result); };
  auto redirectAll = [&](Graph &within) {
    llvm::for_each(within.nodes, redirect);
    llvm::for_each(within.calls, redirect);
    if (isComputed)
      llvm::replace(within.outputs, value, result);
  };
  redirectAll(model.graph);
  llvm::for_each(model.subgraphs, redirectAll);
  for (size_t index = 0; index < earlier; ++index)
    redirect(addedNodes[index].second);
  if (isComputed) {
    takeName(result, value);
    model.values[result].declared = model.values[value].declared;
    model.values[result].role.purpose = model.values[value].role.purpose;
  }
}

void ModelEditor::takeName(ValueId value, ValueId former) {
  std::swap(model.values[value].name, model.values[former].name);
}

void ModelEditor::commit() {
  for (auto &[within, node] : std::exchange(addedNodes, {}))
    within->nodes.push_back(std::move(node));
  std::erase_if(model.graph.initializers, [&](ValueId id) { return !model.values[id].isStored(); });
  llvm::for_each(llvm::reverse(model.subgraphs), sortAndPrune);
  sortAndPrune(model.graph);
  model.isEdited = true;
}

} // namespace gradc::importer
