#include "compiler/import/roles/Roles.h"

#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/roles/Declared.h"
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/roles/Values.h"

#include <llvm/ADT/MapVector.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// Whether another tool has been over PyTorch's file. Those make initializers of its Constant
/// nodes, or drop the newer exporter's list of parameters.
bool wasRewritten(const Model &model) {
  return llvm::any_of(
             model.graph.initializers,
             [&](ValueId id) { return StringRef(model.values[id].name).starts_with("/"); }) ||
         llvm::any_of(model.graph.nodes, [](const NodeRecord &node) {
           return !node.fxNode.empty() || node.domain == "com.microsoft";
         });
}

/// PyTorch starts an embedding's padding row as zeros, and never updates it.
void markPaddingRows(Model &model) {
  for (const auto &[id, uses] : findUses(model)) {
    auto isUnexplained = [](const Use &use) {
      return isLookup(use) && use.path.size() == 1 && use.user()->fxNode.empty() &&
             !use.user()->marks.paddingRow;
    };
    if (model.values[id].role.kind != Role::Parameter || llvm::none_of(uses, isUnexplained))
      continue;
    std::optional<int64_t> row = onlyZeroRow(model.values[id].data);
    for (const Use &use : llvm::make_filter_range(uses, isUnexplained))
      use.user()->marks.paddingRow = row;
    if (row)
      model.values[id].role.evidence += ", whose one row of zeros is padding";
  }
}

} // namespace

void assignRoles(Model &model, const ImportOptions &options) {
  bool isDeclared = !model.declaredRoles.empty();
  bool fromKeras = model.producer == "tf2onnx" || model.producer == "keras2onnx";
  restoreClassifiers(model);
  if (isDeclared) {
    readRoles(model);
  } else if (!model.torchSignature.empty()) {
    restoreTorchExport(model);
    restoreTorchTwins(model);
  } else {
    if (!options.isLoss)
      promoteConstants(model);
    restoreTorchScript(model);
    // The older exporter leaves an Identity for each tensor that it merges, and optimizers do not.
    if (!model.fromPyTorch() || wasRewritten(model))
      splitByLayer(model);
    if (fromKeras)
      restoreKeras(model);
    if (model.producer == "skl2onnx")
      keepFittedStepsFixed(model);
  }
  markTorchCalls(model);
  decideByPlaceAndName(model);
  restoreTies(model, options);
  unfoldUntracedFolds(model);
  if (!isDeclared && !fromKeras)
    markPaddingRows(model);
  restoreModes(model);
}

void promoteConstants(Model &model) {
  // PyTorch's exporters write parameters as initializers, unless the module was frozen first.
  bool hasInitializers = llvm::any_of(findUses(model), [&](const auto &entry) {
    return isFloat(model.values[entry.first].data.type) && !entry.second.empty();
  });
  if (hasInitializers && model.fromPyTorch())
    return;
  for (const auto &[id, uses] : findUses(model, ValueRecord::Kind::Constant)) {
    ValueRecord &value = model.values[id];
    bool isStatistic = useIn(uses, isStatisticPlace) && !model.fromPyTorch();
    if (!value.isConstantNode || !isFloat(value.data.type) || value.data.shape.empty() ||
        useIn(uses, isSettingPlace) || !(useIn(uses, isWeightPlace) || isStatistic))
      continue;
    value.kind = ValueRecord::Kind::Initializer;
    value.isAdded = true;
    value.role = {.inDoubt = !isStatistic && (hasInitializers || model.fromPyTorch()),
                  .mayBeAbsent = true};
    model.graph.initializers.push_back(id);
    model.isEdited = true;
  }
}

std::string layerKey(const Model &model, const Use &use) {
  if (use.place < Place::Scale || use.place == Place::Setting || use.path.front().node->inFunction)
    return "";
  bool byWeight = use.weight != noValue && !model.values[use.weight].data.isSplat();
  StringRef layer = byWeight ? model.values[use.weight].name : use.user()->name;
  layer.consume_back(".weight");
  return dotted(layer, usualSuffix(use.place));
}

void splitByLayer(Model &model) {
  Restorer restorer(model);
  for (const auto &[id, uses] : findUses(model)) {
    const ValueRecord &value = model.values[id];
    if (uses.size() < 2 || !isFloat(value.data.type) || !value.data.isSplat() || value.isAdded)
      continue;
    llvm::MapVector<std::string, SmallVector<const Use *>, std::map<std::string, unsigned>> layers;
    // Uses with an empty key stay with the original tensor.
    for (const Use &use : uses)
      layers[use.path.empty() ? "" : layerKey(model, use)].push_back(&use);
    std::string keeper = layers.contains(value.name)
                             ? value.name
                             : (layers.contains("") ? "" : layers.front().first);
    for (const auto &[key, members] : layers)
      if (key != keeper && !key.empty())
        restorer.split(id, key, members, uses);
  }
  restorer.finish();
}

Role roleOf(const ValueRecord &value, bool isHeld) {
  if (value.role.kind != Role::Undecided)
    return value.role.kind;
  return isHeld ? Role::Parameter : Role::Constant;
}

StringRef roleName(Role role) {
  return role == Role::Parameter ? "parameter" : (role == Role::Buffer ? "buffer" : "constant");
}

StringRef layoutName(Layout layout) {
  static constexpr StringLiteral names[] = {"", "same", "transposed", "rearranged", "computed"};
  return names[static_cast<int>(layout)];
}

std::string describeUse(const Use &use) {
  StringRef what = use.place == Place::Bias    ? "the bias"
                   : use.place == Place::Scale ? "the scale"
                                               : "a weight";
  return (what + " of " + use.user()->label()).str();
}

} // namespace gradc::importer
