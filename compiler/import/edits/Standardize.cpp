#include "compiler/import/edits/Edits.h"
#include "compiler/import/edits/Layers.h"
#include "compiler/import/edits/Measurements.h"
#include "compiler/import/translate/Trial.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr StringRef views[] = {"Flatten", "Identity",  "Reshape",
                               "Squeeze", "Transpose", "Unsqueeze"};

/// One value for each channel of an image or of what a convolution reads, and otherwise one for
/// each place on the last axis.
SmallVector<int64_t> statisticShape(ShapeRef shape, bool isConvolved) {
  constexpr int64_t maxColours = 4;
  bool isImage =
      shape.size() > 3 && (shape[1].upper() <= maxColours || shape.back().upper() > maxColours);
  size_t axis = isConvolved || isImage ? 1 : shape.size() - 1;
  if (shape.size() < 2)
    return {1};
  SmallVector<int64_t> extents(shape.size() - axis, 1);
  extents.front() = shape[axis].asStatic().value_or(1);
  return extents;
}

} // namespace

void standardize(Model &model, const ImportOptions &options) {
  if (!options.standardizeInputs && !options.standardizeOutput)
    return;
  Trial trial(model, options);
  Measurements measurements(model);
  std::vector<std::pair<ValueId, std::vector<Port>>> measured;
  for (ValueId id : model.graph.inputs)
    if (auto raw = measurements.rawReadersOf(id);
        raw && options.standardizeInputs && trial[id].rank() > 0)
      measured.emplace_back(id, std::move(*raw));

  ModelEditor editor(model, "--standardize");
  bool isNeeded = false;
  auto rescale = [&](ValueId id, bool isInput, bool isConvolved) {
    std::string stem = "standardize/" + model.values[id].name;
    isNeeded = true;
    // The model is an export of a standardized one.
    if (llvm::any_of(model.values, [&](const auto &it) { return it.name == stem + "/std"; }))
      return;
    DataType type = trial.typeOf(id).element;
    SmallVector<int64_t> shape = statisticShape(trial[id].shape(), isConvolved);
    ValueId mean = editor.addStatistic(stem + "/mean", filledTensor(type, shape, 0));
    ValueId deviation = editor.addStatistic(stem + "/std", filledTensor(type, shape, 1));
    // A checkpoint of version 1 had at most the first output scaled.
    model.values[mean].role.mayBeAbsent = model.values[deviation].role.mayBeAbsent =
        !isInput && !(options.standardizeOutput && options.standardizedOutputs.empty());
    editor.interpose(id, [&] {
      return isInput
                 ? editor.addNode(stem + "/Div", "Div",
                                  {editor.addNode(stem + "/Sub", "Sub", {id, mean}), deviation})
                 : editor.addNode(stem + "/Add", "Add",
                                  {editor.addNode(stem + "/Mul", "Mul", {id, deviation}), mean});
    });
  };

  std::vector<std::pair<ValueId, bool>> targets;
  for (ValueId output : model.graph.outputs) {
    if (!(options.standardizeOutput && output == firstFloatOutput(model)) &&
        !llvm::is_contained(options.standardizedOutputs, model.values[output].name))
      continue;
    // After an activation, an output has a range that its author chose.
    auto found = findLayerBefore(model, output, views);
    if (const auto *layer = std::get_if<LinearLayer>(&found))
      targets.emplace_back(output, layer->product->op == "Conv");
  }
  if (!targets.empty())
    trial.translateAll();
  for (auto [output, isConvolved] : targets)
    if (trial[output].rank() > 0)
      rescale(output, false, isConvolved);
  for (const auto &[id, rawReaders] : measured) {
    auto convolves = [&](const NodeRecord &node) {
      return node.op == "Conv" && node.input(0) == id;
    };
    rescale(id, true, llvm::any_of(model.graph.nodes, convolves));
    for (Port reader : rawReaders)
      reader.value() = id;
  }
  expect(isNeeded, "--standardize: the model has no floating-point input that is a measurement; "
                   "--role INPUT=data makes one that");
  editor.commit();
}

} // namespace gradc::importer
