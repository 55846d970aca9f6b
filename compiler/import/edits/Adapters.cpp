#include "compiler/import/edits/Adapters.h"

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

/// The layers that share a weight, and so an adapter.
using Layers = SmallVector<MatrixLayer, 1>;

/// The path of the layer's module. A node's name may lack some of it, and a tied weight's name is
/// that of another module.
std::string moduleOf(const Model &model, const MatrixLayer &layer) {
  StringRef path = layer.node->modulePath;
  StringRef weight = model.values[layer.weight].name;
  bool isNamed = weight.consume_back(".weight");
  return (path.empty() || (isNamed && lastPart(weight) == lastPart(path)) ? weight : path).str();
}

bool matches(const Model &model, const MatrixLayer &layer, const std::string &pattern) {
  std::string module = moduleOf(model, layer);
  const std::string names[] = {module, module + ".weight", layer.node->modulePath,
                               model.values[layer.weight].name, layer.node->name};
  // As in PEFT, the end of a path is enough.
  return matchesPattern(module, "*." + pattern) || llvm::any_of(names, [&](const auto &name) {
           return !name.empty() && matchesPattern(name, pattern);
         });
}

[[noreturn]] void refusePattern(const Model &model, ArrayRef<MatrixLayer> layers,
                                const std::string &pattern) {
  constexpr size_t maxListed = 16;
  std::set<std::string> kinds;
  for (const MatrixLayer &layer : layers)
    if (kinds.size() < maxListed)
      kinds.insert(quote(lastPart(moduleOf(model, layer))));
  throw Error("--lora: the pattern " + quote(pattern) + " matches no linear layer; " +
              (kinds.empty() ? "the model has no MatMul, Gemm or MatMulNBits by a stored matrix"
                             : "their names end in " + llvm::join(kinds, ", ")));
}

std::vector<Layers> chooseLayers(Model &model, ArrayRef<std::string> patterns) {
  std::vector<MatrixLayer> layers = findMatrixLayers(model);
  // A fresh layer trains in full.
  std::erase_if(layers, [&](const auto &it) { return !model.values[it.weight].addedBy.empty(); });
  auto uses = [&](const MatrixLayer &layer) { return std::pair(layer.weight, layer.inputsFirst); };
  std::set<std::pair<ValueId, bool>> chosen;
  for (const std::string &pattern : patterns) {
    auto matching = llvm::make_filter_range(
        layers, [&](const MatrixLayer &layer) { return matches(model, layer, pattern); });
    if (matching.empty())
      refusePattern(model, layers, pattern);
    for (const MatrixLayer &layer : matching)
      chosen.insert(uses(layer));
  }
  std::map<std::pair<ValueId, bool>, Layers> byWeight;
  for (const MatrixLayer &layer : layers) {
    if (!chosen.contains(uses(layer)))
      continue;
    if (layer.node->inFunction)
      throw Error("--lora: " + layer.node->label() +
                  " is inside a function; inline those first, as onnx.inliner does");
    byWeight[uses(layer)].push_back(layer);
  }
  auto groups = llvm::make_second_range(byWeight);
  return {groups.begin(), groups.end()};
}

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

  bool canMerge(const Layers &layers) const {
    std::map<const NodeRecord *, ValueId> operands;
    for (const MatrixLayer &layer : layers) {
      operands[layer.node] = layer.node->input(1);
      for (const NodeRecord *view : layer.views)
        operands[view] = view->input(0);
    }
    std::multiset<ValueId> known;
    for (const auto &[node, operand] : operands)
      known.insert(operand);
    return llvm::all_of(layers, std::mem_fn(&MatrixLayer::isPlain)) &&
           llvm::all_of(known, [&](ValueId id) { return known.count(id) == counts[id]; }) &&
           names.lookup(model.values[layers.front().weight].name) == 1;
  }

private:
  const Model &model;
  std::vector<size_t> counts;
  llvm::StringMap<int> names;
};

/// A and B are named, laid out and started as PEFT's are.
MergeableAdapter addAdapter(ModelEditor &editor, const Layers &layers, int64_t rank, double scale) {
  const MatrixLayer &first = layers.front();
  std::string module = moduleOf(editor.model, first);
  // Half precision would lose the small updates.
  DataType type = first.type == DataType::Float64 ? first.type : DataType::Float32;
  ValueId down = editor.addParameter(
      module + ".lora_A.weight",
      randomTensor(type, {rank, first.inputs}, 1 / std::sqrt(first.inputs), module));
  ValueId up =
      editor.addParameter(module + ".lora_B.weight",
                          realTensor(type, {first.outputs, rank}, [](int64_t) { return 0.0; }));
  auto nameOf = [&](ValueId id) { return editor.model.values[id].name; };
  MergeableAdapter adapter{nameOf(first.weight), nameOf(down), nameOf(up), scale,
                           first.inputsFirst};

  for (const MatrixLayer &layer : layers) {
    editor.graph = layer.graph;
    std::string stem = module + ".lora/";
    auto cast = [&](ValueId x, DataType to) {
      return layer.type == type ? x
                                : editor.addNode(stem + "Cast", "Cast", x,
                                                 {integerAttribute("to", static_cast<int>(to))});
    };
    auto multiply = [&](const std::string &name, ValueId x, ValueId matrix) {
      return editor.addNode(stem + name, "MatMul",
                            {x, editor.addNode(stem + name + "/Transpose", "Transpose", matrix)});
    };
    ValueId base = layer.node->output(0);
    editor.interpose(base, [&] {
      ValueId narrow = multiply("A", cast(layer.node->input(0), type), down);
      ValueId factor =
          editor.addConstant(stem + "scale", realTensor(type, {}, [&](int64_t) { return scale; }));
      ValueId change = multiply("B", editor.addNode(stem + "Mul", "Mul", {narrow, factor}), up);
      ValueId sum = editor.addNode(stem + "Add", "Add", {base, cast(change, layer.type)});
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

  std::vector<Layers> chosen = chooseLayers(model, options.patterns);
  Readers readers(model);
  auto canMerge = llvm::map_to_vector(chosen, [&](const auto &it) { return readers.canMerge(it); });
  ModelEditor editor(model, "--lora");
  std::vector<MergeableAdapter> mergeable;
  for (auto [layers, merges] : llvm::zip_equal(chosen, canMerge))
    if (MergeableAdapter adapter = addAdapter(editor, layers, options.rank, scale); merges)
      mergeable.push_back(std::move(adapter));
  editor.commit();
  return mergeable;
}

} // namespace gradc::importer
