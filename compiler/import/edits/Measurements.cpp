#include "compiler/import/edits/Measurements.h"

#include <set>

using namespace mlir;

namespace gradc::importer {
namespace {

bool isOneOf(const NodeRecord &node, std::initializer_list<StringRef> ops) {
  return llvm::is_contained(ops, node.op);
}

bool readsOnlyShape(Port port) {
  return isOneOf(*port.node, {"Shape", "Size", "RandomNormalLike", "RandomUniformLike"}) ||
         (port.node->op == "CastLike" && port.index == 1);
}

bool rearranges(const NodeRecord &node) {
  return isOneOf(node, {"Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather",
                        "GatherElements", "GatherND", "Identity", "Pad", "Reshape", "Slice",
                        "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"});
}

bool isArithmetic(const NodeRecord &node) { return isOneOf(node, {"Add", "Sub", "Mul", "Div"}); }

bool makesDiscrete(const NodeRecord &node) {
  return isOneOf(node, {"ArgMax", "ArgMin", "Binarizer", "Ceil", "Equal", "Floor", "Greater",
                        "GreaterOrEqual", "LabelEncoder", "Less", "LessOrEqual", "Mod", "NonZero",
                        "OneHot", "OneHotEncoder", "QuantizeLinear", "Round", "Sign"}) ||
         (node.op == "Cast" && !isFloat(static_cast<DataType>(node.integer("to"))));
}

/// Whether the node has thresholds in the units of this operand, or takes only some values.
bool needsOwnUnits(Port port) {
  return isOneOf(*port.node, {"Acos", "Asin", "Clip", "Cos", "Imputer", "Log", "Reciprocal", "Relu",
                              "Sin", "Sqrt"}) ||
         (port.node->op == "Div" && port.index == 1);
}

/// Such as an initial state, a mask of attention, labels or coordinates.
bool isSideInput(Port port) {
  const NodeRecord &node = *port.node;
  if (node.op == "Scan")
    return port.index + node.integer("num_scan_inputs") < node.inputs.size();
  if (isOneOf(node, {"Attention", "MultiHeadAttention"}))
    return port.index >= 3;
  return port.index >= 1 &&
         isOneOf(node, {"GRU", "GridSample", "LSTM", "Loop", "NegativeLogLikelihoodLoss", "RNN",
                        "Resize", "RoiAlign", "RotaryEmbedding", "SoftmaxCrossEntropyLoss"});
}

} // namespace

Measurements::Measurements(Model &model)
    : model(model), wiring(model), origins(model.values.size()) {
  for (auto [id, value] : llvm::enumerate(model.values))
    if (value.isStored() && (value.role.kind == Role::Parameter ||
                             (byteWidth(unpackedType(value.data.type)) == 1 &&
                              value.data.shape.size() > 1 && value.data.type != DataType::Bool)))
      origins[id] = FromWeights;
  for (ValueId id : model.graph.inputs)
    origins[id] =
        model.values[id].role.purpose == Purpose::Data && isFloat(model.values[id].declared.element)
            ? FromData
            : FromOtherInput;
  forEachNode(model.graph, [&](NodeRecord &node) {
    unsigned origin = 0;
    for (auto [index, input] : llvm::enumerate(node.inputs))
      origin |= readsOnlyShape({&node, index}) ? 0 : originOf(input);
    for (ValueId output : node.outputs)
      if (output != noValue)
        origins[output] = origin;
  });
}

std::optional<Measurements::Form> Measurements::visit(Port port, Form form, Uses &uses) const {
  const NodeRecord &node = *port.node;
  bool isMixed = form == Form::MixedWithActivations;
  if (readsOnlyShape(port) || (isMixed && node.op == "Softmax"))
    return std::nullopt;
  if (makesDiscrete(node) || isSideInput(port) ||
      (form == Form::Rearranged && needsOwnUnits(port))) {
    uses.needsRawValues |= !isMixed;
    return std::nullopt;
  }
  if (rearranges(node))
    return form;

  bool meetsWeight = isOneOf(node, {"Loop", "Scan"});
  unsigned others = 0;
  for (auto [index, input] : llvm::enumerate(node.inputs)) {
    others |= index == port.index ? 0 : originOf(input);
    meetsWeight |= originOf(input) == FromWeights;
  }
  if (meetsWeight && !(isMixed && isArithmetic(node))) {
    uses.feedsLayer = true;
    return std::nullopt;
  }
  bool meetsActivation = (others & FromWeights) != 0 && (others & (FromData | FromOtherInput)) != 0;
  // As a factor of another tensor it is a mask or weights, which must keep their zeros.
  bool isFactor = (node.op == "Mul" && (meetsActivation || (others & FromData) != 0)) ||
                  (isOneOf(node, {"Einsum", "MatMul"}) &&
                   (meetsActivation || (port.index == 0 && (others & FromData) != 0)));
  if (isFactor)
    return std::nullopt;
  if (isMixed || meetsActivation)
    return Form::MixedWithActivations;
  return isArithmetic(node) && others == 0 ? form : Form::Derived;
}

Measurements::Uses Measurements::usesFrom(Port reader) const {
  Uses uses;
  std::set<std::pair<Port, Form>> seen;
  std::vector<std::pair<Port, Form>> pending{{reader, Form::Rearranged}};
  while (!pending.empty()) {
    auto [port, form] = pending.back();
    pending.pop_back();
    if (!seen.insert({port, form}).second)
      continue;
    if (std::optional<Form> passed = visit(port, form, uses))
      for (ValueId output : port.node->outputs)
        for (Port next : wiring.readersOf(output))
          pending.emplace_back(next, *passed);
  }
  return uses;
}

std::optional<std::vector<Port>> Measurements::rawReadersOf(ValueId input) const {
  const TensorRole &role = model.values[input].role;
  if (originOf(input) != FromData)
    return std::nullopt;
  std::vector<Port> raw;
  // An input of data has evidence only if a flag has said that it is one.
  if (!role.evidence.empty())
    return raw;
  bool feedsLayer = false;
  for (Port reader : wiring.readersOf(input)) {
    Uses uses = usesFrom(reader);
    // The export keeps a function whole, so its nodes cannot read two versions of the input.
    if (uses.needsRawValues && reader.node->inFunction)
      return std::nullopt;
    if (uses.needsRawValues)
      raw.push_back(reader);
    else
      feedsLayer |= uses.feedsLayer;
  }
  return feedsLayer ? std::optional(raw) : std::nullopt;
}

} // namespace gradc::importer
