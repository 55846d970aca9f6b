#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/roles/Roles.h"
#include "compiler/import/roles/Values.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// The exporter merges equal tensors, and keeps their names in Identity nodes.
void restoreIdentities(Model &model) {
  std::erase_if(model.graph.nodes, [&](const NodeRecord &node) {
    if (node.op != "Identity" || node.inFunction || node.input(0) == noValue ||
        node.output(0) == noValue)
      return false;
    const ValueRecord &source = model.values[node.input(0)];
    ValueRecord &copy = model.values[node.output(0)];
    bool isTensor = isGeneratedName(copy.name)
                        ? isUntracedFold(copy.name)
                        : model.fromPyTorch() || StringRef(copy.name).contains('.');
    if (source.kind != ValueRecord::Kind::Initializer || !isFloat(source.data.type) || !isTensor ||
        llvm::is_contained(model.graph.outputs, node.output(0)))
      return false;
    copy.kind = ValueRecord::Kind::Initializer;
    copy.data = source.data;
    copy.isAdded = true;
    copy.role = {.mayBeAbsent = true, .formerNames = {source.name}};
    if (!isGeneratedName(copy.name)) {
      copy.role.author = copy.name;
      copy.role.layout = Layout::Same;
    }
    model.graph.initializers.push_back(node.output(0));
    return true;
  });
}

class FoldReader {
public:
  explicit FoldReader(Model &model) : model(model), uses(findUses(model)) {
    forEachNode(model.graph, [&](const NodeRecord &node) {
      modules[node.modulePath] |= !llvm::is_contained({"Add", "MatMul"}, node.op);
      if (node.op == "InstanceNormalization")
        normModules.insert(node.modulePath);
    });
    for (const auto &[id, found] : uses) {
      owners.insert(ownerOf(model.values[id].name));
      for (const Use &use : found)
        if (use.place == Place::Bias)
          biased.insert(use.weight);
    }
  }

  void readAll() {
    for (const auto &[id, found] : uses)
      if (const Use *use = useIn(found, isWeightPlace); use && !useIn(found, isSettingPlace) &&
                                                        isUntracedFold(model.values[id].name) &&
                                                        isFloat(model.values[id].data.type))
        read(id, *use);
  }

private:
  /// The second call of the module `fc` has the scope `fc_1`.
  StringRef moduleOf(const NodeRecord &node) const {
    StringRef path = node.modulePath;
    return modules.contains(withoutNumber(path)) && !owners.contains(path) ? withoutNumber(path)
                                                                           : path;
  }

  void read(ValueId id, const Use &use) {
    TensorRole &role = model.values[id].role;
    const NodeRecord &node = *use.user();
    StringRef module = moduleOf(node);
    bool isLinearModule = node.op == "MatMul" && !modules.lookup(node.modulePath);
    bool isGroupNorm = StringRef(node.name).starts_with("/") && node.op != "MatMul" &&
                       use.weight == noValue && normModules.contains(node.modulePath);
    role.layout = Layout::Rearranged;
    if (isLinearModule) {
      role.author = dotted(module, "weight");
      role.layout = Layout::Transposed;
    } else if (isGroupNorm) {
      role.author = dotted(module, usualSuffix(use.place));
    } else if ((node.op.starts_with("Conv") && use.path.size() == 1) ||
               (use.place != Place::Weight && use.weight == noValue && node.op != "PRelu")) {
      role.layout = Layout::Computed;
    }
    role.inDoubt = role.layout == Layout::Computed ||
                   (node.op == "MatMul" && !isLinearModule && !biased.contains(id));
    // Without a name of its own, a piece goes by the node that reads it, which is the same in each
    // call of its module.
    if (StringRef name = node.name; role.author.empty() && name.starts_with("/"))
      role.reader =
          (module + "/" + name.rsplit('/').second + ":" + Twine(use.path.back().index)).str();
    if (!role.author.empty() && (module.empty() || !StringRef(node.name).starts_with("/")))
      role.author.clear();
  }

  Model &model;
  Uses uses;
  /// Whether each module has other nodes than those of a linear layer.
  llvm::StringMap<bool> modules;
  /// The modules that have tensors of their own.
  llvm::StringSet<> owners;
  llvm::StringSet<> normModules;
  /// The weights of the layers that have a bias.
  std::set<ValueId> biased;
};

} // namespace

void restoreTorchScript(Model &model) {
  restoreIdentities(model);
  FoldReader(model).readAll();
}

void unfoldUntracedFolds(Model &model) {
  Restorer restorer(model);
  for (const auto &[id, uses] : findUses(model)) {
    const ValueRecord &value = model.values[id];
    if (isUntracedFold(value.name) && value.role.isHeld && value.role.inDoubt &&
        !value.data.isSplat() && hasCopies(value.data))
      restorer.unfold(id, value.name, /*mayBeWhole=*/false);
  }
  restorer.finish();
}

} // namespace gradc::importer
