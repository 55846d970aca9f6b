#include "compiler/import/roles/Places.h"

#include "compiler/import/roles/Names.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// A letter for each input: Weight, Scale, Bias, Mean, Variance, `c` for a setting, `.` for other.
StringRef placesOf(const NodeRecord &node) {
  static const llvm::StringMap<StringRef> table = {{"Conv", ".WB"},
                                                   {"FusedConv", ".WB"},
                                                   {"ConvTranspose", ".WB"},
                                                   {"DeformConv", ".W.B"},
                                                   {"CausalConvWithState", ".WB"},
                                                   {"Gemm", "WWB"},
                                                   {"FusedGemm", "WWB"},
                                                   {"MatMul", "WW"},
                                                   {"Einsum", "WW"},
                                                   {"FusedMatMul", "WW"},
                                                   {"GroupedMatMul", ".W.B"},
                                                   {"ATen", "W"},
                                                   {"ATenOp", "W"},
                                                   {"PRelu", ".S"},
                                                   {"RNN", ".WWB"},
                                                   {"GRU", ".WWB"},
                                                   {"LSTM", ".WWB...W"},
                                                   {"BatchNormalization", ".SBMV"},
                                                   {"InstanceNormalization", ".SB"},
                                                   {"GroupNormalization", ".SB"},
                                                   {"GroupNorm", ".SB"},
                                                   {"LayerNormalization", ".SB"},
                                                   {"RMSNormalization", ".S"},
                                                   {"SimplifiedLayerNormalization", ".S"},
                                                   {"SkipLayerNormalization", "..SBB"},
                                                   {"SkipSimplifiedLayerNormalization", "..SB"},
                                                   {"EmbedLayerNormalization", "..WWWSB"},
                                                   {"BiasGelu", ".B"},
                                                   {"FastGelu", ".B"},
                                                   {"BiasAdd", ".B"},
                                                   {"BiasSplitGelu", ".B"},
                                                   {"MultiHeadAttention", "...B"},
                                                   {"GroupQueryAttention", "...........BccSS"},
                                                   {"MoE", "..WBWBWB"},
                                                   {"QMoE", "..WcBWcBWcBccc"},
                                                   {"DequantizeLinear", "Wcc"},
                                                   {"QuantizeLinear", "Wcc"},
                                                   {"MatMulInteger", "WWcc"},
                                                   {"MatMulIntegerToFloat", "WWccccB"},
                                                   {"DynamicQuantizeMatMul", ".WccB"},
                                                   {"MatMulNBits", ".Wcc.B"},
                                                   {"GatherBlockQuantized", "W.cc"},
                                                   {"ConvInteger", ".Wcc"},
                                                   {"QLinearMatMul", "WccWcccc"},
                                                   {"QLinearConv", ".ccWccccB"},
                                                   {"Clip", ".cc"},
                                                   {"Pow", ".c"},
                                                   {"Dropout", ".cc"},
                                                   {"Resize", ".ccc"},
                                                   {"Upsample", ".c"},
                                                   {"Pad", ".cc"},
                                                   {"Range", "ccc"},
                                                   {"OneHot", "ccc"},
                                                   {"CastLike", ".c"},
                                                   {"RotaryEmbedding", ".ccc"},
                                                   {"MelWeightMatrix", "ccccc"},
                                                   {"NegativeLogLikelihoodLoss", "..c"},
                                                   {"SoftmaxCrossEntropyLoss", "..c"}};
  if (node.op == "Attention")
    return node.domain.empty() ? "" : ".WB";
  if (node.op == "Gather")
    return node.integer("axis") == 0 ? "W" : "";
  // ONNX Runtime's ops on quantised tensors, which list each with its scale and zero point.
  if (node.op == "QGemm")
    return "WccWccBcc";
  if (node.op.starts_with("QLinear") && !table.contains(node.op))
    return "cccccccccccccccc";
  return table.lookup(node.op);
}

Place placeOf(const NodeRecord &node, size_t index) {
  size_t found = StringRef(".WSBMVc").find(placesOf(node).substr(index, 1));
  return static_cast<Place>(found);
}

/// A weight is still one on the other side of these.
constexpr StringRef views[] = {"Identity", "Transpose", "Cast",    "CastLike", "Reshape",
                               "Squeeze",  "Unsqueeze", "Flatten", "Slice",    "Split"};

bool passesThrough(const Port &port) {
  // A BatchNormalization of a stored tensor standardizes a filter.
  StringRef op = port.node->op;
  return op == "Concat" ||
         (port.index == 0 && (llvm::is_contained(views, op) || op == "BatchNormalization"));
}

class UseFinder {
public:
  explicit UseFinder(Model &model)
      : model(model), wiring(model), followsLayer(model.values.size()),
        precedesLayer(model.values.size()) {
    auto spread = [&](const NodeRecord &node, ArrayRef<ValueId> from, ArrayRef<ValueId> to,
                      std::vector<bool> &marks) {
      if (isLayer(&node) || (node.op != "Shape" && llvm::any_of(from, [&](ValueId id) {
                               return id != noValue && marks[id];
                             })))
        for (ValueId id : to)
          if (id != noValue)
            marks[id] = true;
    };
    for (const NodeRecord &node : model.graph.nodes)
      spread(node, node.inputs, node.outputs, followsLayer);
    for (const NodeRecord &node : llvm::reverse(model.graph.nodes))
      spread(node, node.outputs, node.inputs, precedesLayer);
  }

  Uses find(ValueRecord::Kind kind) {
    Uses uses;
    for (auto [index, value] : llvm::enumerate(model.values)) {
      if (value.kind != kind)
        continue;
      auto id = static_cast<ValueId>(index);
      std::vector<Use> &found = uses[id];
      for (const Port &reader : wiring.readersOf(id))
        follow(reader, value, found);
    }
    auto noteOutputs = [&](const Graph &graph) {
      for (ValueId output : graph.outputs)
        if (uses.contains(output))
          uses[output].emplace_back();
    };
    noteOutputs(model.graph);
    llvm::for_each(model.subgraphs, noteOutputs);
    return uses;
  }

private:
  /// Exports put only a few views after a weight, and these bounds keep the search linear. Cloned
  /// layers may share one view, so a path can fan out further than it is long.
  static constexpr size_t maxViews = 8;
  static constexpr size_t maxPaths = 256;

  void follow(const Port &reader, const ValueRecord &value, std::vector<Use> &found) {
    std::vector<Use> queue = {{.path = {reader}}};
    for (size_t next = 0; next < queue.size(); ++next) {
      Use use = std::move(queue[next]);
      size_t before = queue.size();
      if (passesThrough(use.path.back()) && use.path.size() <= maxViews && found.size() < maxPaths)
        for (ValueId output : ArrayRef(use.user()->outputs).take_front(maxPaths))
          for (const Port &port : wiring.readersOf(output).take_front(maxPaths - queue.size()))
            queue.emplace_back(use).path.push_back(port);
      if (queue.size() == before)
        found.push_back(classify(std::move(use), value));
    }
  }

  Use classify(Use use, const ValueRecord &value) const {
    auto [user, input] = use.path.back();
    const StoredTensor &data = value.data;
    use.place = placeOf(*user, input);
    if (use.place == Place::Bias)
      use.weight = storedBehind(user->input(1));
    // A vector that is looked up is more often a schedule than an embedding.
    if (isLookup(use) && isFloat(data.type) && data.shape.size() < 2)
      use.place = Place::Other;
    if (isGroupNorm(user) && (isGeneratedName(value.name) || !model.torchSignature.empty()))
      use.place = Place::Setting;
    if (use.place != Place::Other || input > 1 || user->inputs.size() != 2)
      return use;

    ValueId other = user->inputs[1 - input];
    if (data.elements() <= 4 && isExtent(other))
      use.place = Place::Setting;
    if (use.place == Place::Setting || !llvm::is_contained(data.shape, data.elements()))
      return use;
    // A name would say more. The few channels of an image have statistics instead.
    bool isHiddenAffine = isUntracedFold(value.name) && data.elements() > 4 &&
                          user->output(0) != noValue && other != noValue && followsLayer[other] &&
                          precedesLayer[user->output(0)] && !isFrozenBatchNorm(*user);
    if (user->op == "Mul" && data.elements() > 1 &&
        (isNormalized(other) || isHiddenAffine ||
         (layerBehind(other) && joinsAnotherBranch(*user))))
      use.place = Place::Scale;
    if (user->op != "Add")
      return use;
    const NodeRecord *layer = layerBehind(other, /*throughBias=*/false);
    if (layer)
      use.weight = storedBehind(layer->input(1));
    bool isOwnBias = layer && layer->input(2) == noValue &&
                     (!isUntracedFold(value.name) || layer->modulePath == user->modulePath);
    if (isOwnBias || isHiddenAffine || (data.elements() > 1 && isScaledNorm(other)))
      use.place = Place::Bias;
    return use;
  }

  /// PyTorch writes a group norm as Reshape, InstanceNormalization by ones and zeros, Reshape, and
  /// then Mul and Add by the real scale and bias.
  bool isGroupNorm(const NodeRecord *node) const {
    if (!model.fromPyTorch() || !node || node->op != "InstanceNormalization")
      return false;
    return node->fxNode.empty() ? wiring.producer(node->input(0), "Reshape") != nullptr
                                : node->fxNode.contains("group_norm.");
  }

  /// Whether it is the root of a mean or a sum, or one over that.
  bool isDeviation(ValueId value) const {
    if (const NodeRecord *quotient = wiring.producer(value, "Div");
        quotient && storedBehind(quotient->input(0)) != noValue)
      value = quotient->input(1);
    const NodeRecord *root = wiring.producer(wiring.behind(value, {"Reciprocal", "Cast"}));
    if (!root || (root->op != "Sqrt" && root->op != "Pow"))
      return false;
    const NodeRecord *sum = wiring.producer(wiring.behind(root->input(0), {"Add", "Max", "Cast"}));
    return sum && sum->op.starts_with("Reduce");
  }

  /// Whether it comes from a norm that has had no scale yet.
  bool isNormalized(ValueId value) const {
    const NodeRecord *node = wiring.producer(wiring.behind(value, {"Cast", "Reshape"}));
    if (!node)
      return false;
    if (node->op == "Mul" || node->op == "Div")
      return isDeviation(node->input(1)) || isDeviation(node->input(0));
    return isGroupNorm(node) || isDeviation(value);
  }

  bool isScaledNorm(ValueId value) const {
    const NodeRecord *product = wiring.producer(value, "Mul");
    return product && llvm::any_of(product->inputs, [&](ValueId id) { return isNormalized(id); });
  }

  /// The product or convolution with a stored weight that a value comes from.
  const NodeRecord *layerBehind(ValueId value, bool throughBias = true) const {
    const NodeRecord *node = wiring.producer(wiring.behind(value, views));
    if (throughBias && node && node->op == "Add")
      return layerBehind(node->input(storedBehind(node->input(0)) == noValue ? 0 : 1), false);
    return isLayer(node) ? node : nullptr;
  }

  bool isLayer(const NodeRecord *node) const {
    return node && placeOf(*node, 1) == Place::Weight && storedBehind(node->input(1)) != noValue;
  }

  /// Whether the node is in a Conv, Mul and Add whose factor and term are both stored.
  bool isFrozenBatchNorm(const NodeRecord &node) const {
    ArrayRef<Port> readers = wiring.readersOf(node.output(0));
    const NodeRecord *add = node.op == "Mul" && !readers.empty() ? readers.front().node : &node;
    const NodeRecord *mul = wiring.producer(add->input(0), "Mul");
    return add->op == "Add" && mul && wiring.producer(mul->input(0), "Conv") &&
           storedBehind(add->input(1)) != noValue && storedBehind(mul->input(1)) != noValue;
  }

  /// So does a layer scale. Fixed statistics are followed by a stored shift, or by the output.
  bool joinsAnotherBranch(const NodeRecord &node) const {
    ArrayRef<Port> readers = wiring.readersOf(node.output(0));
    for (size_t step = 0; step < maxViews && readers.size() == 1 && passesThrough(readers[0]);
         ++step)
      readers = wiring.readersOf(readers[0].node->output(0));
    return readers.size() == 1 && readers[0].node->op == "Add" &&
           llvm::all_of(readers[0].node->inputs,
                        [&](ValueId id) { return storedBehind(id) == noValue; });
  }

  /// Whether it is some extents of a tensor, so that what scales it determines a shape.
  bool isExtent(ValueId value) const {
    SmallVector<StringRef> selections = {"Concat", "Gather"};
    llvm::append_range(selections, views);
    return wiring.producer(wiring.behind(value, selections), "Shape") != nullptr;
  }

  ValueId storedBehind(ValueId value) const {
    value = wiring.behind(value, views);
    return value != noValue && model.values[value].isStored() ? value : noValue;
  }

  Model &model;
  Wiring wiring;
  /// For each value of the main graph.
  std::vector<bool> followsLayer, precedesLayer;
};

} // namespace

StringRef usualSuffix(Place place) {
  static constexpr StringLiteral suffixes[] = {
      "", "weight", "weight", "bias", "running_mean", "running_var", ""};
  return suffixes[static_cast<int>(place)];
}

Uses findUses(Model &model, ValueRecord::Kind kind) { return UseFinder(model).find(kind); }

const Use *useIn(ArrayRef<Use> uses, function_ref<bool(Place)> holds) {
  const Use *found = llvm::find_if(uses, [&](const Use &use) { return holds(use.place); });
  return found == uses.end() ? nullptr : found;
}

bool isLookup(const Use &use) { return use.place == Place::Weight && use.user()->op == "Gather"; }

} // namespace gradc::importer
