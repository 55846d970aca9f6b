// Two fresh norms of one tensor have equal weights and equal inputs, so the optimizer keeps only
// one of them. The nodes that read the other still name it.
#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/exporters/FxCall.h"
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Restorer.h"

using namespace mlir;

namespace gradc::importer {
namespace {

class TwinRestorer {
public:
  explicit TwinRestorer(Model &model)
      : model(model), calls(model), wiring(model), restorer(model),
        lost(model.doubts.lostParameters) {}

  void restore() {
    for (NodeRecord &node : model.graph.nodes)
      for (ValueId &input : node.inputs)
        if (StringRef name = missingTwin(node, input); !name.empty())
          input = twinOf(name, input);
    restorer.finish();
  }

private:
  /// The call that a node means, where it reads the result of another of the same kind.
  StringRef missingTwin(const NodeRecord &node, ValueId input) const {
    const FxCall *reader = calls.of(&node);
    const FxCall *layer = calls.of(wiring.producer(input));
    StringRef kept = calls.nameOf(wiring.producer(input));
    if (!reader || !layer || !layerArgumentsOf(*layer) || reader == layer ||
        llvm::is_contained(reader->tensors, kept))
      return "";
    auto twins = llvm::filter_to_vector(reader->tensors, [&](StringRef name) {
      return withoutNumber(name) == withoutNumber(kept) && !calls.contains(name);
    });
    return twins.size() == 1 ? twins.front() : "";
  }

  SmallVector<ValueId> parametersOf(const FxCall &layer) const {
    SmallVector<ValueId> found;
    for (const NodeRecord *node : layer.nodes)
      for (ValueId id : node->inputs)
        if (id != noValue && model.values[id].isStored() &&
            model.values[id].role.kind == Role::Parameter)
          found.push_back(id);
    return found;
  }

  /// The first module beside the layer's that has lost the same parameters. They are all equal, so
  /// which twin gets which changes only names.
  std::optional<std::string> lostModule(StringRef module, ArrayRef<ValueId> parameters) const {
    for (StringRef name : lost)
      if (StringRef other = ownerOf(name);
          other != module && ownerOf(other) == ownerOf(module) && !parameters.empty() &&
          llvm::all_of(parameters, [&](ValueId id) {
            return llvm::is_contained(lost, dotted(other, lastPart(model.values[id].role.author)));
          }))
        return other.str();
    return std::nullopt;
  }

  ValueId twinOf(StringRef name, ValueId result) {
    if (auto found = twins.find(name); found != twins.end())
      return found->second;
    const FxCall &layer = *calls.of(wiring.producer(result));
    SmallVector<ValueId> parameters = parametersOf(layer);
    std::optional<std::string> module = lostModule(layer.nodes.front()->modulePath, parameters);
    if (!module)
      return result;
    std::map<ValueId, ValueId> copies;
    for (ValueId id : parameters) {
      const ValueRecord &value = model.values[id];
      std::string author = dotted(*module, lastPart(value.role.author));
      std::erase(lost, author);
      copies[id] = restorer.addInitializer(
          author + (value.role.layout == Layout::Transposed ? ".transposed" : ""), value.data,
          {.kind = Role::Parameter,
           .evidence = "the exporter merged its layer with that of " + quote(value.name),
           .layout = value.role.layout,
           .author = author,
           .mayBeAbsent = true,
           .splitFrom = value.role.splitFrom.empty() ? value.name : value.role.splitFrom});
    }
    for (const NodeRecord *node : layer.nodes) {
      NodeRecord &copy = restorer.addCopy(*node);
      copy.name = dotted(*module, node->name);
      copy.modulePath = *module;
      copy.fxNode = "";
      for (ValueId &id : copy.inputs)
        id = copies.contains(id) ? copies[id] : id;
      for (auto [from, to] : llvm::zip(node->outputs, copy.outputs))
        copies[from] = to;
    }
    return twins[name] = copies[result];
  }

  Model &model;
  FxCalls calls;
  Wiring wiring;
  Restorer restorer;
  std::vector<std::string> &lost;
  llvm::StringMap<ValueId> twins;
};

} // namespace

void restoreTorchTwins(Model &model) {
  if (!model.doubts.lostParameters.empty())
    TwinRestorer(model).restore();
}

} // namespace gradc::importer
