#include "compiler/import/Uses.h"

#include <llvm/ADT/DenseSet.h>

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
                                                   {"DequantizeLinear", "Wcc"},
                                                   {"QuantizeLinear", "Wcc"},
                                                   {"MatMulInteger", "WWcc"},
                                                   {"MatMulIntegerToFloat", "WWccccB"},
                                                   {"DynamicQuantizeMatMul", ".WccB"},
                                                   {"MatMulNBits", ".Wcc.B"},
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
  if (node.op == "Gather") {
    const AttributeRecord *axis = node.attribute("axis");
    return !axis || axis->integers == std::vector<int64_t>{0} ? "W" : "";
  }
  return table.lookup(node.op);
}

Place placeOf(const NodeRecord &node, size_t index) {
  size_t found = StringRef(".WSBMVc").find(placesOf(node).substr(index, 1));
  return static_cast<Place>(found);
}

/// Whether a weight is still one on the other side of the node.
bool passesThrough(const NodeRecord &node, size_t index) {
  static constexpr StringLiteral views[] = {"Identity", "Transpose", "Cast",      "CastLike",
                                            "Reshape",  "Squeeze",   "Unsqueeze", "Flatten",
                                            "Slice",    "Split"};
  return node.op == "Concat" || (index == 0 && llvm::is_contained(views, node.op));
}

class UseFinder {
public:
  explicit UseFinder(Model &model)
      : model(model), readers(model.values.size()), producers(model.values.size()) {
    forEachNode(model.graph, [&](NodeRecord &node) {
      for (auto [index, input] : llvm::enumerate(node.inputs))
        if (input != noValue)
          readers[input].emplace_back(&node, index);
      for (ValueId output : node.outputs)
        if (output != noValue)
          producers[output] = &node;
    });
  }

  Uses find() {
    Uses uses;
    for (auto [id, value] : llvm::enumerate(model.values)) {
      if (value.kind != ValueRecord::Kind::Initializer)
        continue;
      std::vector<Use> &found = uses[static_cast<ValueId>(id)];
      for (auto [reader, index] : readers[id])
        follow(*reader, index, value, found);
    }
    auto noteOutputs = [&](const Graph &graph) {
      for (ValueId output : graph.outputs)
        if (uses.contains(output))
          uses[output].push_back({nullptr, 0, nullptr, Place::Other});
    };
    noteOutputs(model.graph);
    llvm::for_each(model.subgraphs, noteOutputs);
    return uses;
  }

private:
  /// Exports put only a few views after a weight, so the search may be short and stay linear.
  static constexpr size_t maxSteps = 16;

  void follow(NodeRecord &reader, size_t index, const ValueRecord &value, std::vector<Use> &found) {
    SmallVector<std::pair<NodeRecord *, size_t>> queue = {{&reader, index}};
    for (size_t next = 0; next < queue.size(); ++next) {
      auto [node, input] = queue[next];
      size_t before = queue.size();
      if (passesThrough(*node, input))
        for (ValueId output : ArrayRef(node->outputs).take_front(maxSteps))
          if (output != noValue)
            llvm::append_range(queue,
                               ArrayRef(readers[output]).take_front(maxSteps - queue.size()));
      if (queue.size() == before)
        found.push_back(classify({&reader, index, node, placeOf(*node, input)}, input, value));
    }
  }

  Use classify(Use use, size_t input, const ValueRecord &value) {
    const NodeRecord &user = *use.user;
    if (use.place == Place::Bias)
      use.weight = initializerBehind(user.input(1));
    if (isGroupNorm(&user) && isGeneratedName(value.name) && value.data.isSplat())
      use.place = Place::Setting;
    if (input > 1 || user.input(1 - input) == noValue)
      return use;
    if (use.place == Place::Other && value.data.elements() <= 4 && isExtent(user.input(1 - input)))
      use.place = Place::Setting;
    bool isPerChannel = value.data.elements() > 1;
    if (isFoldedVector(value) && isFrozenBatchNorm(user))
      return {use.reader, use.index, use.user, Place::Setting};
    bool isFolded = isFoldedVector(value) && (value.data.isSplat() || isNoise(value));
    if ((isPerChannel && scalesGroupNorm(&user)) || (isFolded && user.op == "Mul"))
      use.place = Place::Scale;
    if (user.op != "Add")
      return use;
    if ((isPerChannel && scalesGroupNorm(producers[user.input(1 - input)])) || isFolded)
      use.place = Place::Bias;
    // A vector that is added to a product with a weight is that layer's bias.
    const NodeRecord *layer = producers[user.input(1 - input)];
    bool isVector =
        llvm::count_if(value.data.shape, [](int64_t extent) { return extent != 1; }) <= 1;
    if (layer && isVector && !value.data.shape.empty() && placeOf(*layer, 1) == Place::Weight)
      use.weight = initializerBehind(layer->input(1));
    if (use.weight != noValue)
      use.place = Place::Bias;
    return use;
  }

  /// The node that computes the first input of `node`, if it is of this kind.
  const NodeRecord *sourceOf(const NodeRecord *node, StringRef op) const {
    const NodeRecord *source =
        node && node->input(0) != noValue ? producers[node->input(0)] : nullptr;
    return source && source->op == op ? source : nullptr;
  }

  /// PyTorch writes a group norm as Reshape, InstanceNormalization by ones and zeros, Reshape, and
  /// then Mul and Add by the real scale and bias.
  bool isGroupNorm(const NodeRecord *node) const {
    return model.fromPyTorch && node && node->op == "InstanceNormalization" &&
           sourceOf(node, "Reshape");
  }

  bool scalesGroupNorm(const NodeRecord *node) const {
    return node && node->op == "Mul" &&
           isGroupNorm(sourceOf(sourceOf(node, "Reshape"), "InstanceNormalization"));
  }

  /// Whether it is some extents of a tensor, so that what scales it determines a shape.
  bool isExtent(ValueId value) const {
    for (size_t step = 0; step < maxSteps && value != noValue && producers[value]; ++step) {
      const NodeRecord &producer = *producers[value];
      if (producer.op == "Shape")
        return true;
      value = passesThrough(producer, 0) || producer.op == "Gather" ? producer.input(0) : noValue;
    }
    return false;
  }

  /// Whether PyTorch computed a vector of channels, such as a layer scale or the
  /// weights of a channels-first norm. The few channels of an image have constants instead.
  bool isFoldedVector(const ValueRecord &value) const {
    const StoredTensor &data = value.data;
    return model.fromPyTorch &&
           (StringRef(value.name).starts_with("onnx::") || !value.foldedFrom.empty()) &&
           isFloat(data.type) && data.elements() > 4 &&
           llvm::is_contained(data.shape, data.elements());
  }

  bool isNoise(const ValueRecord &value) {
    if (!noise.contains(&value))
      noise[&value] = looksLearned(value.data);
    return noise[&value];
  }

  /// Whether the node is in a Conv, Mul and Add whose factor and term both come from buffers.
  bool isFrozenBatchNorm(const NodeRecord &node) const {
    const NodeRecord *add = &node;
    if (ValueId product = node.output(0); node.op == "Mul" && product != noValue)
      add = readers[product].empty() ? nullptr : readers[product].front().first;
    const NodeRecord *mul = sourceOf(add, "Mul");
    return sourceOf(mul, "Conv") && add->op == "Add" &&
           initializerBehind(add->input(1)) != noValue &&
           initializerBehind(mul->input(1)) != noValue;
  }

  ValueId initializerBehind(ValueId value) const {
    for (size_t step = 0; step < maxSteps && value != noValue; ++step) {
      if (model.values[value].kind == ValueRecord::Kind::Initializer)
        return value;
      const NodeRecord *producer = producers[value];
      value = producer && passesThrough(*producer, 0) ? producer->input(0) : noValue;
    }
    return noValue;
  }

  Model &model;
  std::vector<std::vector<std::pair<NodeRecord *, size_t>>> readers;
  std::vector<const NodeRecord *> producers;
  DenseMap<const ValueRecord *, bool> noise;
};

} // namespace

Uses findUses(Model &model) { return UseFinder(model).find(); }

bool looksLearned(const StoredTensor &data) {
  int64_t count = std::min<int64_t>(data.elements(), 1 << 16);
  std::set<uint64_t> distinct;
  int64_t zeros = 0;
  int64_t rises = 0;
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    distinct.insert(std::bit_cast<uint64_t>(data.real(i)));
    zeros += data.real(i) == 0;
    rises += i > 0 && data.real(i) > data.real(i - 1);
    largest = std::max(largest, std::abs(data.real(i)));
  }
  bool isSorted = std::min(rises, count - 1 - rises) <= count / 12;
  bool isWave = largest > 0.98 && largest <= 1 && !llvm::is_contained(data.shape, data.elements());
  return distinct.size() > 4 && zeros <= count / 4096 && !isSorted && !isWave;
}

bool isGeneratedName(StringRef name) {
  StringRef stem = name.rtrim("0123456789");
  if (stem.empty() || name.contains("::") || name.starts_with("/") || name.contains("_output_"))
    return true;
  static constexpr StringLiteral marks[] = {"const_fold",    "_tensor_constant",
                                            "lifted_tensor", "scalar_tensor",
                                            "ortshared_",    "ConstantFolding/"};
  static constexpr StringLiteral stems[] = {"val_",      "_val_",  "_v_",
                                            "Constant_", "const_", "const__"};
  return llvm::any_of(marks, [&](StringRef mark) { return name.contains(mark); }) ||
         (stem != name && llvm::is_contained(stems, stem));
}

} // namespace gradc::importer
