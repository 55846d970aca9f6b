#include "compiler/import/read/Model.h"

#include <llvm/ADT/DenseSet.h>

using namespace mlir;

namespace gradc::importer {
namespace {

struct TypeRow {
  StringLiteral name;
  int dlpackCode = -1;
  int bits = 0;
};

/// Indexed by DataType.
constexpr TypeRow typeRows[] = {
    {"undefined"},       {"float32", 2, 32}, {"uint8", 1, 8},    {"int8", 0, 8},
    {"uint16", 1, 16},   {"int16", 0, 16},   {"int32", 0, 32},   {"int64", 0, 64},
    {"string"},          {"bool", 6, 8},     {"float16", 2, 16}, {"float64", 2, 64},
    {"uint32", 1, 32},   {"uint64", 1, 64},  {"complex64"},      {"complex128"},
    {"bfloat16", 4, 16}, {"float8e4m3fn"},   {"float8e4m3fnuz"}, {"float8e5m2"},
    {"float8e5m2fnuz"},  {"uint4"},          {"int4"},           {"float4e2m1"},
    {"float8e8m0"},      {"uint2"},          {"int2"},           {"float6e2m3"},
    {"float6e3m2"}};

const TypeRow *rowOf(DataType type) {
  auto code = static_cast<size_t>(type);
  return code < std::size(typeRows) ? &typeRows[code] : nullptr;
}

/// The node's inputs and whatever its graphs use.
void collectUses(const NodeRecord &node, std::vector<ValueId> &uses) {
  llvm::append_range(uses, node.inputs);
  for (const AttributeRecord &attribute : node.attributes) {
    if (!attribute.graph)
      continue;
    llvm::append_range(uses, attribute.graph->outputs);
    for (const NodeRecord &inner : attribute.graph->nodes)
      collectUses(inner, uses);
  }
}

/// For each node, the nodes that it waits for.
using Dependences = std::vector<SmallVector<size_t, 3>>;

/// A depth-first order, which keeps that of a file that is sorted already.
std::vector<size_t> topologicalOrder(ArrayRef<NodeRecord> nodes, const Dependences &dependences) {
  enum class State : uint8_t { New, Open, Done };
  std::vector<State> states(nodes.size());
  std::vector<size_t> order;
  std::vector<std::pair<size_t, size_t>> stack;
  auto open = [&](size_t node) {
    if (states[node] == State::Open)
      throw Error("the graph has a cycle through " + nodes[node].label());
    if (states[node] == State::New) {
      states[node] = State::Open;
      stack.emplace_back(node, 0);
    }
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    for (open(root); !stack.empty();) {
      auto &[node, next] = stack.back();
      if (next < dependences[node].size()) {
        open(dependences[node][next++]);
        continue;
      }
      states[node] = State::Done;
      order.push_back(node);
      stack.pop_back();
    }
  }
  return order;
}

} // namespace

std::string typeName(DataType type) {
  const TypeRow *row = rowOf(type);
  return row ? row->name.str() : "number " + std::to_string(static_cast<int32_t>(type));
}

int64_t byteWidth(DataType type) { return rowOf(type) ? rowOf(type)->bits / 8 : 0; }

int64_t packedBits(DataType type) {
  using enum DataType;
  return type == Int4 || type == Uint4 ? 4 : (type == Int2 || type == Uint2 ? 2 : 0);
}

DataType unpackedType(DataType type) {
  using enum DataType;
  return packedBits(type) == 0 ? type : (type == Int4 || type == Int2 ? Int8 : Uint8);
}

bool isFloat(DataType type) {
  using enum DataType;
  return llvm::is_contained({Float16, Bfloat16, Float32, Float64}, type);
}

Type elementType(DataType type, MLIRContext &context) {
  using enum DataType;
  Builder b(&context);
  unsigned bits = byteWidth(type) * 8;
  if (bits == 0)
    throw Error("the type " + typeName(type) + " is not supported");
  if (type == Bool)
    return b.getI1Type();
  if (type == Bfloat16)
    return b.getBF16Type();
  if (isFloat(type))
    return bits == 16 ? b.getF16Type() : (bits == 32 ? b.getF32Type() : b.getF64Type());
  return llvm::is_contained({Uint8, Uint16, Uint32, Uint64}, type)
             ? b.getIntegerType(bits, /*isSigned=*/false)
             : b.getIntegerType(bits);
}

DataType fromDlpack(int code, int bits) {
  for (auto [index, row] : llvm::enumerate(typeRows))
    if (row.dlpackCode == code && row.bits == bits)
      return static_cast<DataType>(index);
  return DataType::Undefined;
}

int64_t StoredTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

bool StoredTensor::isSplat() const {
  size_t width = byteWidth(type);
  return width != 0 && !bytes.data.empty() &&
         bytes.data.drop_front(width) == bytes.data.drop_back(width);
}

double StoredTensor::real(int64_t index) const {
  int64_t width = byteWidth(type);
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data.data() + index * width, width);
  if (type == DataType::Float64)
    return std::bit_cast<double>(bits);
  if (type == DataType::Float16)
    return APFloat(APFloat::IEEEhalf(), APInt(16, bits)).convertToDouble();
  return std::bit_cast<float>(static_cast<uint32_t>(type == DataType::Float32 ? bits : bits << 16));
}

StoredTensor StoredTensor::asHeld() const {
  if (packedBits(type) == 0)
    return *this;
  int64_t perByte = 8 / packedBits(type);
  if (shape.empty() || shape.back() % perByte != 0)
    return {DataType::Uint8, {(elements() + perByte - 1) / perByte}, bytes};
  StoredTensor held{DataType::Uint8, shape, bytes};
  held.shape.back() /= perByte;
  return held;
}

SharedBytes ownBytes(std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {*owner, owner};
}

const AttributeRecord *NodeRecord::attribute(StringRef attributeName) const {
  for (const AttributeRecord &candidate : attributes)
    if (candidate.name == attributeName)
      return &candidate;
  return nullptr;
}

int64_t NodeRecord::integer(StringRef attributeName) const {
  const AttributeRecord *found = attribute(attributeName);
  return found && !found->integers.empty() ? found->integers.front() : 0;
}

std::string NodeRecord::label() const {
  return ("node " + quote(name) + " (" + domain + (domain.empty() ? "" : ".") + op + ")").str();
}

void forEachGraph(Graph &graph, function_ref<void(Graph &)> visit) {
  visit(graph);
  for (NodeRecord &node : graph.nodes)
    for (AttributeRecord &attribute : node.attributes)
      if (attribute.graph)
        forEachGraph(*attribute.graph, visit);
}

void forEachNode(Graph &graph, function_ref<void(NodeRecord &)> visit) {
  for (NodeRecord &node : graph.nodes) {
    visit(node);
    for (AttributeRecord &attribute : node.attributes)
      if (attribute.graph)
        forEachNode(*attribute.graph, visit);
  }
}

void sortAndPrune(Graph &graph) {
  DenseMap<int64_t, size_t> producers;
  for (auto [index, node] : llvm::enumerate(graph.nodes))
    for (ValueId output : node.outputs)
      if (output != noValue)
        producers[output] = index;
  auto producersOf = [&](ArrayRef<ValueId> values) {
    SmallVector<size_t, 3> found;
    for (ValueId value : values)
      if (auto producer = producers.find(value); producer != producers.end())
        found.push_back(producer->second);
    return found;
  };

  Dependences dependences;
  for (const NodeRecord &node : graph.nodes) {
    std::vector<ValueId> uses;
    collectUses(node, uses);
    dependences.push_back(producersOf(uses));
  }
  std::vector<size_t> order = topologicalOrder(graph.nodes, dependences);

  std::vector<bool> needed(order.size());
  for (size_t node : producersOf(graph.outputs))
    needed[node] = true;
  for (size_t node : llvm::reverse(order))
    if (needed[node])
      for (size_t earlier : dependences[node])
        needed[earlier] = true;

  std::vector<NodeRecord> kept;
  for (size_t node : order)
    if (needed[node])
      kept.push_back(std::move(graph.nodes[node]));
  graph.nodes = std::move(kept);
}

} // namespace gradc::importer
