#include "compiler/import/Trial.h"
#include "compiler/import/edits/Edits.h"
#include "compiler/import/edits/Layers.h"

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
  ModelEditor editor(model, "--standardize");
  bool isNeeded = false;
  auto rescale = [&](ValueId id, bool isInput, bool isConvolved) {
    std::string stem = "standardize/" + model.values[id].name;
    DataType type = trial.typeOf(id).element;
    SmallVector<int64_t> shape = statisticShape(trial[id].shape(), isConvolved);
    ValueId mean = editor.addStatistic(stem + "/mean", filledTensor(type, shape, 0));
    ValueId deviation = editor.addStatistic(stem + "/std", filledTensor(type, shape, 1));
    editor.interpose(id, [&] {
      return isInput
                 ? editor.addNode(stem + "/Div", "Div",
                                  {editor.addNode(stem + "/Sub", "Sub", {id, mean}), deviation})
                 : editor.addNode(stem + "/Add", "Add",
                                  {editor.addNode(stem + "/Mul", "Mul", {id, deviation}), mean});
    });
    isNeeded = true;
  };

  // After an activation, an output has a range that its author chose.
  ValueId output = firstFloatOutput(model);
  auto found = findLayerBefore(model, output, views);
  if (const auto *layer = std::get_if<LinearLayer>(&found); layer && options.standardizeOutput) {
    trial.translateAll();
    if (trial[output].rank() > 0)
      rescale(output, false, layer->product->op == "Conv");
  }
  for (ValueId id : model.graph.inputs) {
    auto convolves = [&](const NodeRecord &node) {
      return node.op == "Conv" && node.input(0) == id;
    };
    // A loss inside the model compares its own labels with outputs that are not rescaled.
    Purpose purpose = model.values[id].role.purpose;
    if (options.standardizeInputs && trial[id].isFloat() && trial[id].rank() > 0 &&
        purpose == Purpose::Data)
      rescale(id, true, llvm::any_of(model.graph.nodes, convolves));
  }
  expect(isNeeded, "--standardize: the model has no floating-point input to standardize");
  editor.commit();
}

} // namespace gradc::importer
