#include "compiler/import/edits/Adapters.h"

#include "compiler/import/edits/IntegerLayers.h"
#include "compiler/import/edits/JoinedLayers.h"
#include "compiler/import/edits/MatrixLayers.h"
#include "compiler/import/edits/ModelEditor.h"
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Pattern.h"

#include <llvm/ADT/MapVector.h>

#include <cmath>

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr int64_t maxRank = 4096;

/// The layers that share a weight, and so its adapters: one for each of `parts`.
struct Adapted {
  SmallVector<MatrixLayer, 1> layers;
  std::vector<LayerPart> parts;

  bool isWhole() const { return parts.front().outputs == layers.front().outputs; }
};

/// The path of the layer's module. A node's name may lack some of it, and a tied weight's name is
/// that of another module.
std::string moduleOf(const Model &model, const MatrixLayer &layer) {
  StringRef path = layer.node->modulePath;
  StringRef weight = model.values[layer.weight].name;
  bool isNamed = weight.consume_back(".weight") ||
                 (integerWeightInput(*layer.node) && weight.consume_back(".weight_quantized"));
  return (path.empty() || (isNamed && lastPart(weight) == lastPart(path)) ? weight : path).str();
}

/// As in PEFT, the end of a path is enough.
bool matchesModule(const std::string &module, const std::string &pattern) {
  return matchesPattern(module, "*." + pattern) || matchesPattern(module, pattern) ||
         matchesPattern(module + ".weight", pattern);
}

bool matches(const Model &model, const MatrixLayer &layer, const std::string &pattern) {
  const std::string names[] = {layer.node->modulePath, model.values[layer.weight].name,
                               layer.node->name};
  return matchesModule(moduleOf(model, layer), pattern) ||
         llvm::any_of(names, [&](const auto &name) {
           return !name.empty() && matchesPattern(name, pattern);
         });
}

class Chooser {
public:
  Chooser(Model &model, const Wiring &wiring)
      : model(model), wiring(wiring), layers(findMatrixLayers(model)) {
    // A fresh layer trains in full.
    std::erase_if(layers, [&](const auto &it) { return !model.values[it.weight].addedBy.empty(); });
  }

  void choose(const std::string &pattern) {
    bool any = false;
    for (const MatrixLayer &layer : layers) {
      if (matches(model, layer, pattern)) {
        wholes.insert(useOf(layer));
        any = true;
        continue;
      }
      for (const LayerPart &part : partsOf(layer)) {
        if (matchesModule(part.module, pattern)) {
          parts[useOf(layer)].try_emplace(part.first, part);
          any = true;
        }
      }
    }
    if (!any)
      refuse(pattern);
  }

  std::vector<Adapted> chosen() const {
    std::map<WeightUse, Adapted> byWeight;
    for (const MatrixLayer &layer : layers) {
      WeightUse use = useOf(layer);
      if (!wholes.contains(use) && !parts.contains(use))
        continue;
      if (layer.node->inFunction)
        throw Error("--lora: " + layer.node->label() +
                    " is inside a function; inline those first, as onnx.inliner does");
      Adapted &adapted = byWeight[use];
      adapted.layers.push_back(layer);
      if (adapted.layers.size() > 1)
        continue;
      if (wholes.contains(use))
        adapted.parts = {{moduleOf(model, layer), 0, layer.outputs}};
      else
        llvm::append_range(adapted.parts, llvm::make_second_range(parts.at(use)));
    }
    auto groups = llvm::make_second_range(byWeight);
    return {groups.begin(), groups.end()};
  }

private:
  using WeightUse = std::pair<ValueId, bool>;

  static WeightUse useOf(const MatrixLayer &layer) { return {layer.weight, layer.inputsFirst}; }

  std::vector<LayerPart> partsOf(const MatrixLayer &layer) const {
    return findParts(model, wiring, layer, moduleOf(model, layer));
  }

  [[noreturn]] void refuse(const std::string &pattern) const {
    constexpr size_t maxListed = 16;
    std::set<std::string> kinds;
    for (const MatrixLayer &layer : layers) {
      if (kinds.size() >= maxListed)
        break;
      kinds.insert(quote(lastPart(moduleOf(model, layer))));
      for (const LayerPart &part : partsOf(layer))
        kinds.insert(quote(lastPart(part.module)));
    }
    std::string message = "--lora: the pattern " + quote(pattern) + " matches no linear layer; " +
                          (kinds.empty() ? "the model has no product by a stored matrix"
                                         : "their names end in " + llvm::join(kinds, ", "));
    for (const NodeRecord &node : model.graph.nodes)
      if (node.domain == "com.microsoft" &&
          llvm::is_contained({"Attention", "QAttention", "MoE", "QMoE"}, node.op))
        throw Error(message + ". The layers within " + node.label() + " take no adapters");
    throw Error(message);
  }

  const Model &model;
  const Wiring &wiring;
  std::vector<MatrixLayer> layers;
  std::set<WeightUse> wholes;
  /// By their first outputs.
  std::map<WeightUse, std::map<int64_t, LayerPart>> parts;
};

/// Knows what else a change of a weight would change.
class Readers {
public:
  explicit Readers(Model &model) : model(model), counts(model.values.size()) {
    auto count = [&](ArrayRef<ValueId> values) {
      for (ValueId value : values)
        if (value != noValue)
          ++counts[value];
    };
    forEachNode(model.graph, [&](const NodeRecord &node) { count(node.inputs); });
    count(model.graph.outputs);
    for (const Graph &graph : model.subgraphs)
      count(graph.outputs);
    for (const ValueRecord &value : model.values)
      names[value.name] += value.isStored() ? 1 : 0;
  }

  bool canMerge(const Adapted &adapted) const {
    ArrayRef<MatrixLayer> layers = adapted.layers;
    if (!adapted.isWhole() || !llvm::all_of(layers, std::mem_fn(&MatrixLayer::isPlain)))
      return false;
    std::map<const NodeRecord *, ValueId> operands;
    for (const MatrixLayer &layer : layers) {
      operands[layer.node] = layer.node->input(1);
      for (const NodeRecord *view : layer.views)
        operands[view] = view->input(0);
    }
    std::multiset<ValueId> known;
    for (const auto &[node, operand] : operands)
      known.insert(operand);
    return llvm::all_of(known, [&](ValueId id) { return known.count(id) == counts[id]; }) &&
           names.lookup(model.values[layers.front().weight].name) == 1;
  }

private:
  const Model &model;
  std::vector<size_t> counts;
  llvm::StringMap<int> names;
};

/// Puts rows of zeros around a part's B, so that it adds to the joined layer's whole result.
ValueId padToLayer(ModelEditor &editor, const std::string &name, ValueId up, const LayerPart &part,
                   int64_t outputs) {
  if (part.outputs == outputs)
    return up;
  std::vector<int64_t> pads = {part.first, 0, outputs - part.first - part.outputs, 0};
  return editor.opset() < 11
             ? editor.addNode(name, "Pad", up, {integersAttribute("pads", pads)})
             : editor.addNode(name, "Pad", {up, editor.addIntegers(name + "/pads", pads)});
}

/// A and B are named, laid out and started as PEFT's are. `ends` has an entry for each layer.
MergeableAdapter addAdapter(ModelEditor &editor, ArrayRef<MatrixLayer> layers,
                            ArrayRef<FloatEnds> ends, const LayerPart &part, int64_t rank,
                            double scale) {
  const MatrixLayer &first = layers.front();
  const std::string &module = part.module;
  // Half precision would lose the small updates.
  DataType type = first.type == DataType::Float64 ? first.type : DataType::Float32;
  ValueId down = editor.addParameter(
      module + ".lora_A.weight",
      randomTensor(type, {rank, first.inputs}, 1 / std::sqrt(first.inputs), module));
  ValueId up =
      editor.addParameter(module + ".lora_B.weight",
                          realTensor(type, {part.outputs, rank}, [](int64_t) { return 0.0; }));
  auto nameOf = [&](ValueId id) { return editor.model.values[id].name; };
  MergeableAdapter adapter{nameOf(first.weight), nameOf(down), nameOf(up), scale,
                           first.inputsFirst};

  for (auto [layer, own] : llvm::zip_equal(layers, ends)) {
    editor.graph = layer.graph;
    std::string stem = module + ".lora/";
    auto cast = [&](ValueId x, DataType to) {
      return own.type == type ? x
                              : editor.addNode(stem + "Cast", "Cast", x,
                                               {integerAttribute("to", static_cast<int>(to))});
    };
    auto multiply = [&](const std::string &name, ValueId x, ValueId matrix) {
      return editor.addNode(stem + name, "MatMul",
                            {x, editor.addNode(stem + name + "/Transpose", "Transpose", matrix)});
    };
    editor.interpose(own.result, [&] {
      ValueId narrow = multiply("A", cast(own.input(), type), down);
      ValueId factor =
          editor.addConstant(stem + "scale", realTensor(type, {}, [&](int64_t) { return scale; }));
      ValueId scaled = editor.addNode(stem + "Mul", "Mul", {narrow, factor});
      ValueId change =
          multiply("B", scaled, padToLayer(editor, stem + "Pad", up, part, layer.outputs));
      ValueId sum = editor.addNode(stem + "Add", "Add", {own.result, cast(change, own.type)});
      adapter.sums.push_back(nameOf(sum));
      return sum;
    });
  }
  return adapter;
}

} // namespace

std::vector<MergeableAdapter> addAdapters(Model &model, const LoraOptions &options) {
  if (options.patterns.empty())
    return {};
  if (options.rank < 1 || options.rank > maxRank)
    throw Error("--lora-rank must be from 1 to " + std::to_string(maxRank));
  auto rank = static_cast<double>(options.rank);
  double scale = options.alpha.value_or(rank) / rank;
  if (!std::isnormal(static_cast<float>(scale)) || scale < 0)
    throw Error("--lora-alpha must be above 0, and within the range of float32");

  Wiring wiring(model);
  Chooser chooser(model, wiring);
  for (const std::string &pattern : options.patterns)
    chooser.choose(pattern);
  std::vector<Adapted> chosen = chooser.chosen();
  Readers readers(model);
  auto canMerge = llvm::map_to_vector(chosen, [&](const auto &it) { return readers.canMerge(it); });
  ModelEditor editor(model, "--lora");
  // All are found first, since an adapter comes between the nodes that they are found by.
  auto ends = llvm::map_to_vector(chosen, [&](const Adapted &adapted) {
    return llvm::map_to_vector(adapted.layers,
                               [&](const auto &it) { return exposeFloats(editor, wiring, it); });
  });
  std::vector<MergeableAdapter> mergeable;
  for (auto [adapted, own, merges] : llvm::zip_equal(chosen, ends, canMerge))
    for (const LayerPart &part : adapted.parts)
      if (auto adapter = addAdapter(editor, adapted.layers, own, part, options.rank, scale); merges)
        mergeable.push_back(std::move(adapter));
  editor.commit();
  return mergeable;
}

} // namespace gradc::importer
