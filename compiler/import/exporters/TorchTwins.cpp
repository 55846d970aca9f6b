// Where two modules with equal weights read one tensor, as fresh norms and the cross-attention of
// cloned layers do, the optimizer keeps the nodes of only one. What reads the other still names it.
#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/exporters/FxCall.h"
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/roles/Values.h"

using namespace mlir;

namespace gradc::importer {
namespace {

bool isWithin(StringRef path, StringRef module) {
  return path.consume_front(module) && (path.empty() || path.front() == '.');
}

/// The module that the file has, and the one that it stands for.
struct Twins {
  std::string kept, dropped;

  std::string renamed(StringRef path) const { return dropped + path.drop_front(kept.size()).str(); }
};

/// Up to the one part in which two paths differ, if there is only one.
std::optional<Twins> twinsOf(StringRef kept, StringRef dropped) {
  while (!kept.empty() && lastPart(kept) == lastPart(dropped)) {
    kept = ownerOf(kept);
    dropped = ownerOf(dropped);
  }
  if (kept.empty() || dropped.empty() || ownerOf(kept) != ownerOf(dropped))
    return std::nullopt;
  return Twins{kept.str(), dropped.str()};
}

class TwinRestorer {
public:
  explicit TwinRestorer(Model &model)
      : model(model), calls(model), wiring(model), restorer(model),
        lost(model.doubts.lostParameters) {
    for (ValueId id : model.graph.initializers)
      if (model.values[id].role.kind == Role::Parameter)
        holders.emplace(model.values[id].role.author, id);
  }

  void restore() {
    std::vector<std::pair<ValueId *, ValueId>> changes;
    for (NodeRecord &node : model.graph.nodes)
      for (auto [index, input] : llvm::enumerate(node.inputs))
        if (std::optional<Twins> twins = twinsAt({&node, index}))
          changes.emplace_back(&input, twinOf(input, *twins, 0));
    for (auto [input, twin] : changes)
      *input = twin;
    restorer.finish();
  }

private:
  std::optional<Twins> twinsAt(const Port &port) {
    const NodeRecord *producer = wiring.producer(port.value());
    const FxCall *reader = calls.of(port.node);
    const FxCall *call = calls.of(producer);
    if (!reader || !call || reader == call || producer->modulePath.empty())
      return std::nullopt;
    StringRef name = missingCall(*reader, port, calls.nameOf(producer));
    StringRef own = port.node->modulePath;
    // Only merging lets one call read what lies inside another.
    if ((!name.empty() || producer != call->nodes.back()) && twinsOf(producer->modulePath, own) &&
        (name.empty() || lastPart(own) == lastPart(producer->modulePath)))
      return Twins{producer->modulePath, own.str()};
    if (name.empty())
      return std::nullopt;
    auto [found, isNew] = byMissingCall.try_emplace({name, port.value()});
    if (isNew)
      found->second = lostTwinOf(producer->modulePath, port.value());
    return found->second;
  }

  /// The call that a node means, where it reads the result of another of the same kind.
  StringRef missingCall(const FxCall &reader, const Port &port, StringRef kept) const {
    ArrayRef<StringRef> meant = reader.tensors;
    if (llvm::count(port.node->inputs, port.value()) > 1 &&
        meant.size() == port.node->inputs.size())
      meant = meant.slice(port.index, 1);
    auto missing = llvm::filter_to_vector(meant, [&](StringRef name) {
      return withoutNumber(name) == withoutNumber(kept) && !calls.contains(name);
    });
    return !missing.empty() && !llvm::is_contained(meant, kept) ? missing.front() : "";
  }

  /// The first module of the same form that has lost its parameters. Those are all equal, so which
  /// twin gets which changes only names.
  std::optional<Twins> lostTwinOf(StringRef module, ValueId result) {
    constexpr size_t maxTried = 256;
    for (const std::string &name : llvm::to_vector(ArrayRef(lost).take_front(maxTried))) {
      size_t depth = module.count('.');
      StringRef other = ownerOf(name);
      while (other.count('.') > depth)
        other = ownerOf(other);
      if (std::optional<Twins> twins = twinsOf(module, other);
          twins && !taken.contains({result, twins->dropped}) &&
          twinOf(result, *twins, 0) != result) {
        taken.emplace(result, twins->dropped);
        return twins;
      }
    }
    return std::nullopt;
  }

  ValueId twinParameter(ValueId id, const Twins &twins) {
    const ValueRecord &value = model.values[id];
    if (value.role.kind != Role::Parameter || !isWithin(value.role.author, twins.kept))
      return id;
    std::string author = twins.renamed(value.role.author);
    for (const auto &[other, holder] : llvm::make_range(holders.equal_range(author)))
      if (isCopyOf(model.values[holder].data, value.data))
        return holder;
    if (value.role.layout == Layout::Computed || std::erase(lost, author) == 0)
      return id;
    std::vector<std::string> formerNames = {value.name};
    llvm::append_range(formerNames, value.role.formerNames);
    ValueId twin = restorer.addInitializer(
        author + (value.role.layout == Layout::Transposed ? ".transposed" : ""), value.data,
        {.kind = Role::Parameter,
         .evidence = "the exporter merged its layer with that of " + quote(value.name),
         .layout = value.role.layout,
         .author = author,
         .mayBeAbsent = true,
         .formerNames = formerNames});
    holders.emplace(author, twin);
    return twin;
  }

  /// The value itself, unless a parameter of the kept module goes into it.
  ValueId twinOf(ValueId id, const Twins &twins, int depth) {
    constexpr int maxDepth = 512;
    const NodeRecord *node = wiring.producer(id);
    if (!node)
      return id == noValue ? id : twinParameter(id, twins);
    if (depth > maxDepth || node->inFunction ||
        (calls.of(node) && !isWithin(node->modulePath, twins.kept)))
      return id;
    if (auto found = made.find({id, twins.dropped}); found != made.end())
      return found->second;
    auto inputs = llvm::map_to_vector<4>(
        node->inputs, [&](ValueId input) { return twinOf(input, twins, depth + 1); });
    const NodeRecord *twin = node;
    if (inputs != node->inputs) {
      NodeRecord &copy = restorer.addCopy(*node);
      copy.name = dotted(twins.dropped, node->name);
      copy.inputs = inputs;
      copy.modulePath = calls.of(node) ? twins.renamed(node->modulePath) : "";
      copy.fxNode = "";
      twin = &copy;
    }
    for (auto [from, to] : llvm::zip(node->outputs, twin->outputs))
      made[{from, twins.dropped}] = to;
    return made[{id, twins.dropped}];
  }

  Model &model;
  FxCalls calls;
  Wiring wiring;
  Restorer restorer;
  std::vector<std::string> &lost;
  std::multimap<std::string, ValueId> holders;
  std::map<std::pair<StringRef, ValueId>, std::optional<Twins>> byMissingCall;
  /// The values and modules that a missing call has had.
  std::set<std::pair<ValueId, std::string>> taken;
  /// For each value and dropped module.
  std::map<std::pair<ValueId, std::string>, ValueId> made;
};

} // namespace

void restoreTorchTwins(Model &model) { TwinRestorer(model).restore(); }

} // namespace gradc::importer
