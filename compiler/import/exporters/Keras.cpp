#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/roles/Roles.h"
#include "compiler/import/roles/Values.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// The layer's scope, from a name such as `model/dense_1/MatMul`.
StringRef layerOf(const NodeRecord &node) { return StringRef(node.name).rsplit('/').first; }

bool anyUser(ArrayRef<Use> uses, function_ref<bool(StringRef)> isNamed) {
  return llvm::any_of(uses,
                      [&](const Use &use) { return use.user() && isNamed(use.user()->name); });
}

/// TensorFlow names a tensor after the op that gave it, and a node after its layer and op.
void decide(ValueRecord &value, ArrayRef<Use> uses) {
  StringRef name = value.name;
  TensorRole &role = value.role;
  StringRef op = withoutNumber(name.substr(name.rfind('/') + 1).split(':').first);
  auto trains = [&](StringRef evidence) {
    role.kind = Role::Parameter;
    role.evidence = evidence;
    role.mayBeAbsent |= isGeneratedName(name);
  };
  if (useIn(uses, isStatisticPlace) || useIn(uses, isSettingPlace))
    return;
  if (name.contains("ReadVariableOp")) {
    trains("a variable of its layer");
  } else if (value.data.shape.empty()) {
    return;
  } else if (name.contains("/batchnorm/") || op == "merged_input" ||
             anyUser(uses, [](StringRef node) { return node.contains("/batchnorm/"); })) {
    trains("the exporter folded a BatchNormalization into it");
    role.layout = Layout::Computed;
    role.inDoubt = true;
  } else if (anyUser(uses, [](StringRef node) { return node.ends_with("/BiasAdd"); })) {
    trains("the bias of its layer");
  } else if (anyUser(uses,
                     [](StringRef node) {
                       return node.contains("_normalization") || node.contains("p_re_lu");
                     }) &&
             (op == "Reshape" || op == "Neg")) {
    trains("folded from a variable of its layer");
  } else if (llvm::is_contained({"Const", "x", "y"}, op) || name.contains("/normalization")) {
    role = {.kind = Role::Constant,
            .evidence = "a constant of the TensorFlow graph",
            .isHeld = !isGeneratedName(name) || useIn(uses, isWeightPlace),
            .mayBeAbsent = true};
  } else if (isGeneratedName(name) && !useIn(uses, isWeightPlace) && !value.data.isSplat()) {
    role.inDoubt = true;
  }
}

/// The converter merges equal tensors, such as the ones of two fresh norms.
void splitFresh(Restorer &restorer, ValueId id, ArrayRef<Use> uses) {
  const ValueRecord &value = restorer.model.values[id];
  if (value.role.kind != Role::Parameter || value.data.shape.empty() || !value.data.isSplat())
    return;
  std::map<StringRef, SmallVector<const Use *>> layers;
  for (const Use &use : uses)
    if (use.place == Place::Other && use.user() && uses.front().user() &&
        layerOf(*use.user()) != layerOf(*uses.front().user()))
      layers[layerOf(*use.user())].push_back(&use);
  for (const auto &[layer, own] : layers) {
    TensorRole &role =
        restorer.model.values[restorer.split(id, own.front()->user()->name + "/weight", own, uses)]
            .role;
    role.kind = Role::Parameter;
    role.evidence = value.role.evidence;
    role.layout = value.role.layout;
    role.inDoubt = value.role.inDoubt;
  }
}

/// Keras has one bias where ONNX has two, unless a GRU resets after its product.
void markSingleBias(const Model &model, NodeRecord &node) {
  if (node.input(3) == noValue || node.integer("linear_before_reset") != 0)
    return;
  const StoredTensor &bias = model.values[node.input(3)].data;
  if (!isFloat(bias.type) || bias.shape.size() != 2)
    return;
  int64_t half = bias.shape[1] / 2;
  node.marks.hasOneBias =
      half > 0 && llvm::all_of(llvm::seq(bias.shape[0]), [&](int64_t direction) {
        return isZero(bias, (direction * bias.shape[1]) + half, half);
      });
}

bool lacksBias(const Model &model, const Wiring &wiring, const NodeRecord &node) {
  if (!llvm::is_contained({"Conv", "ConvTranspose", "Gemm", "MatMul"}, node.op) ||
      node.input(1) == noValue || !model.values[node.input(1)].isStored() ||
      node.input(2) != noValue)
    return false;
  // The bias may follow the nodes that change a layer's layout.
  constexpr int maxSteps = 8;
  const NodeRecord *last = &node;
  for (int step = 0; step < maxSteps; ++step) {
    ArrayRef<Port> readers = wiring.readersOf(last->output(0));
    const Port *next =
        llvm::find_if(readers, [](const Port &it) { return it.node->op != "Shape"; });
    if (next == readers.end())
      return true;
    last = next->node;
    if (last->op == "BatchNormalization" ||
        (last->op == "Add" && llvm::any_of(last->inputs, [&](ValueId id) {
           return id != noValue && model.values[id].isStored();
         })))
      return false;
    if (!llvm::is_contained({"Mul", "Pad", "Reshape", "Slice", "Squeeze", "Transpose"}, last->op))
      return true;
  }
  return true;
}

} // namespace

void restoreKeras(Model &model) {
  Restorer restorer(model);
  for (const auto &[id, uses] : findUses(model)) {
    if (!isFloat(model.values[id].data.type) || uses.empty())
      continue;
    decide(model.values[id], uses);
    splitFresh(restorer, id, uses);
  }
  restorer.finish();
  Wiring wiring(model);
  for (NodeRecord &node : model.graph.nodes) {
    if (llvm::is_contained({"GRU", "LSTM", "RNN"}, node.op))
      markSingleBias(model, node);
    if (lacksBias(model, wiring, node))
      model.doubts.layersWithoutBias.push_back(layerOf(node).str());
  }
}

} // namespace gradc::importer
