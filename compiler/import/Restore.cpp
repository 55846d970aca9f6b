#include "compiler/import/Restore.h"

#include "compiler/import/Origins.h"
#include "compiler/import/Repeats.h"

#include <llvm/ADT/MapVector.h>

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr int64_t maxUnfoldedElements = 1 << 24;

class Restorer {
public:
  explicit Restorer(Model &model) : model(model), origins(model) {
    for (const ValueRecord &value : model.values)
      takenNames.insert(value.name);
  }

  void restore(const ImportOptions &options) {
    restoreIdentities();
    for (auto &[id, found] : origins.uses())
      splitIfMerged(id, found);
    restoreDroppedBiases();
    for (const auto &[kept, copy] : options.ties)
      tie(kept, copy);
    insertAddedNodes();
    for (auto &[id, found] : origins.uses())
      unfoldIfRepeated(id, found);
    insertAddedNodes();
  }

private:
  /// A node that was added later may compute the input of an earlier one.
  void insertAddedNodes() {
    model.graph.nodes.insert(model.graph.nodes.begin(), addedNodes.rbegin(), addedNodes.rend());
    addedNodes.clear();
  }

  ValueId addInitializer(const std::string &wanted, const StoredTensor &data) {
    std::string name = wanted;
    while (!takenNames.insert(name).second)
      name = wanted + "_" + std::to_string(takenNames.size() + ++clashes);
    model.graph.initializers.push_back(static_cast<ValueId>(model.values.size()));
    model.values.push_back(
        {.kind = ValueRecord::Kind::Initializer, .name = name, .data = data, .isRestored = true});
    return model.graph.initializers.back();
  }

  /// Makes an initializer the result of a new node.
  void computeInstead(ValueId id, StringRef op, ArrayRef<ValueId> inputs) {
    addedNodes.push_back({.name = model.values[id].name,
                          .op = op,
                          .opset = newestOpset,
                          .inputs = {inputs.begin(), inputs.end()},
                          .outputs = {id}});
    model.values[id].kind = ValueRecord::Kind::Computed;
    std::erase(model.graph.initializers, id);
  }

  /// PyTorch's older exporter merges equal parameters, and keeps their names in Identity nodes.
  void restoreIdentities() {
    std::erase_if(model.graph.nodes, [&](const NodeRecord &node) {
      if (node.op != "Identity" || node.inFunction || node.input(0) == noValue ||
          node.output(0) == noValue)
        return false;
      const ValueRecord &source = model.values[node.input(0)];
      ValueRecord &copy = model.values[node.output(0)];
      bool named = isGeneratedName(copy.name)
                       ? StringRef(copy.name).starts_with("onnx::") &&
                             StringRef(source.name).starts_with("onnx::")
                       : model.fromPyTorch || StringRef(copy.name).contains('.');
      if (source.kind != ValueRecord::Kind::Initializer || !isFloat(source.data.type) || !named ||
          copy.declared.element != DataType::Undefined)
        return false;
      copy.kind = ValueRecord::Kind::Initializer;
      copy.data = source.data;
      copy.isRestored = true;
      model.graph.initializers.push_back(node.output(0));
      return true;
    });
  }

  /// Uses with the same key belong to one layer. An empty key stays with the original tensor.
  std::string layerKey(const Use &use, const ValueRecord &value) const {
    bool isParameter =
        origins.torchParameters.contains(value.name) || !origins.foldedParameters(value).empty();
    if (use.place == Place::Setting || (use.place == Place::Other && !isParameter))
      return "";
    if (std::string name = origins.torchName(use, value.name); !name.empty())
      return name;
    if (use.place < Place::Scale)
      return "";
    bool byWeight = use.weight != noValue && !model.values[use.weight].data.isSplat();
    StringRef layer = byWeight ? model.values[use.weight].name : use.user->name;
    layer.consume_back(".weight");
    return (layer + "." + usualSuffix(use.place)).str();
  }

  /// An exporter that merges equal tensors joins the fresh biases and scales of unrelated layers.
  void splitIfMerged(ValueId id, ArrayRef<Use> found) {
    const ValueRecord &value = model.values[id];
    bool leavesIdentities = model.fromPyTorch && model.torchSignature.empty();
    if (found.size() < 2 || leavesIdentities || !isFloat(value.data.type) || !value.data.isSplat())
      return;
    llvm::MapVector<std::string, SmallVector<const Use *>, std::map<std::string, unsigned>> layers;
    DenseSet<std::pair<const NodeRecord *, size_t>> seen;
    for (const Use &use : found)
      if (seen.insert({use.reader, use.index}).second)
        layers[use.reader && !use.reader->inFunction ? layerKey(use, value) : ""].push_back(&use);
    std::string keeper = layers.contains(value.name)
                             ? value.name
                             : (layers.contains("") ? "" : layers.front().first);
    for (const auto &[key, members] : layers) {
      if (key == keeper || key.empty())
        continue;
      ValueId own = addInitializer(key, value.data);
      for (const Use *use : members)
        use->reader->inputs[use->index] = own;
    }
  }

  /// The newer exporter drops the bias of a layer while it is all zeros, as many fresh ones are.
  void restoreDroppedBiases() {
    std::map<ValueId, ValueId> biasOf;
    for (NodeRecord &node : model.graph.nodes) {
      if ((node.op != "Conv" && node.op != "Gemm") || node.inFunction || node.inputs.size() != 2 ||
          node.inputs[1] == noValue)
        continue;
      const ValueRecord &weight = model.values[node.inputs[1]];
      StringRef layer = weight.name;
      std::string name = (layer.drop_back(lastPart(layer).size()) + "bias").str();
      if (lastPart(layer) == "weight" && origins.torchParameters.contains(name) &&
          !takenNames.contains(name) && isFloat(weight.data.type) && weight.data.shape.size() > 1 &&
          weight.data.elements() > 0) {
        const AttributeRecord *transposed = node.attribute("transB");
        bool isPlainGemm =
            node.op == "Gemm" && !(transposed && transposed->integers == std::vector<int64_t>{1});
        int64_t outputs = weight.data.shape[isPlainGemm ? 1 : 0];
        std::vector<std::byte> zeros(outputs * byteWidth(weight.data.type));
        biasOf[node.inputs[1]] =
            addInitializer(name, {weight.data.type, {outputs}, ownBytes(zeros)});
      }
      if (biasOf.contains(node.inputs[1]))
        node.inputs.push_back(biasOf[node.inputs[1]]);
    }
  }

  void tie(const std::string &keptName, const std::string &copyName) {
    auto find = [&](const std::string &name) {
      for (ValueId id : model.graph.initializers)
        if (model.values[id].name == name && isFloat(model.values[id].data.type))
          return id;
      throw Error(
          "--tie: " + quote(name) +
          " is no floating-point initializer, or is tied already; `gradc inspect` lists them");
    };
    ValueId kept = find(keptName);
    ValueId copy = find(copyName);
    const StoredTensor &a = model.values[kept].data;
    const StoredTensor &b = model.values[copy].data;
    bool isSame = a.shape == b.shape && a.bytes.data == b.bytes.data;
    if (kept == copy || a.type != b.type || !(isSame || isTransposeOf(a, b)))
      throw Error("--tie: " + quote(copyName) + " must be another tensor that equals " +
                  quote(keptName) + " or its transpose");
    computeInstead(copy, isSame ? "Identity" : "Transpose", kept);
  }

  /// Puts back the node that repeated a parameter, such as a class token for each sample.
  void unfoldIfRepeated(ValueId id, ArrayRef<Use> found) {
    ValueRecord &value = model.values[id];
    SmallVector<StringRef> sources = origins.foldedParameters(value);
    if (found.empty() || !isFloat(value.data.type) ||
        anyPlace(found, [](Place place) { return place != Place::Other; }) ||
        !origins.comesFromParameters(value) ||
        unfoldedElements + value.data.elements() > maxUnfoldedElements || !hasCopies(value.data))
      return;
    unfoldedElements += value.data.elements();
    std::optional<Repetition> repetition = findRepetition(value.data);
    // Of a fresh parameter, only the name shows that it was repeated.
    if (!repetition || (value.data.isSplat() && !StringRef(value.name).starts_with("expand")))
      return;
    const auto &[op, source, operand] = *repetition;
    bool isWhole =
        op == "Expand" && source.elements() * value.data.shape[0] == value.data.elements();
    ValueId parameter =
        addInitializer(sources.size() == 1 ? sources.front().str() + (isWhole ? "" : ".used")
                                           : value.name + ".used",
                       source);
    model.values[parameter].isUnfolded = true;
    model.values[parameter].foldedFrom = value.foldedFrom;
    computeInstead(id, op, {parameter, addInitializer(value.name + "_places", operand)});
  }

  Model &model;
  Origins origins;
  llvm::StringSet<> takenNames;
  size_t clashes = 0;
  std::vector<NodeRecord> addedNodes;
  int64_t unfoldedElements = 0;
};

} // namespace

void restoreParameters(Model &model, const ImportOptions &options) {
  Restorer(model).restore(options);
}

} // namespace gradc::importer
