#include "compiler/import/roles/Restorer.h"

#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Roles.h"
#include "compiler/import/roles/Values.h"

#include <set>

using namespace mlir;

namespace gradc::importer {

void Restorer::finish() {
  if (hasChanges())
    commit();
}

ValueId Restorer::split(ValueId merged, const std::string &name, ArrayRef<const Use *> own,
                        ArrayRef<Use> all) {
  // Checkpoints of version 1 have fresh tensors split by their modules or else by their layers.
  TensorRole role{.mayBeAbsent = true};
  if (const Use &use = *own.front(); use.user() && model.values[merged].data.isSplat()) {
    StringRef suffix = use.path.back().index == 2 ? "bias" : "weight";
    for (const std::string &former :
         {dotted(use.user()->modulePath, use.place == Place::Bias ? "bias" : suffix),
          layerKey(model, use)})
      if (!former.empty() && former != name && !isTaken(former))
        role.formerNames.push_back(former);
  }
  role.formerNames.push_back(model.values[merged].name);
  ValueId id = addInitializer(name, model.values[merged].data, std::move(role));
  // An exporter that merged two tensors may then have merged the equal views of them.
  std::set<const Use *> moving(own.begin(), own.end());
  std::set<Port> shared;
  for (const Use &use : all)
    if (!use.path.empty() && !moving.contains(&use) && use.path.front().value() == merged)
      shared.insert(use.path.front());
  auto isInMainGraph = [&](const Port &port) {
    const std::vector<NodeRecord> &nodes = model.graph.nodes;
    return !port.node->inFunction && std::less_equal()(nodes.data(), &std::as_const(*port.node)) &&
           std::less_equal()(&std::as_const(*port.node), &nodes.back());
  };
  std::map<const NodeRecord *, NodeRecord *> copies;
  for (const Use *use : own) {
    ArrayRef<Port> path = use->path;
    if (!shared.contains(path.front())) {
      path.front().value() = id;
      continue;
    }
    if (!llvm::all_of(path.drop_back(), isInMainGraph) || path.back().node->inFunction)
      continue;
    ValueId source = id;
    for (auto [view, next] : llvm::zip(path, path.drop_front())) {
      NodeRecord *&copy = copies[view.node];
      copy = copy ? copy : &addCopy(*view.node);
      copy->inputs[view.index] = source;
      const ValueId *output = llvm::find(ArrayRef(view.node->outputs), next.value());
      source = output == view.node->outputs.end()
                   ? next.value()
                   : copy->outputs[output - view.node->outputs.begin()];
    }
    path.back().value() = source;
  }
  return id;
}

std::optional<Restorer::View> Restorer::viewBetween(ValueId kept, ValueId copy) const {
  const ValueRecord &a = model.values[kept];
  const ValueRecord &b = model.values[copy];
  // The values of a square matrix may fit either way.
  bool isTurned = (a.role.layout == Layout::Transposed) != (b.role.layout == Layout::Transposed);
  if (isCopyOf(a.data, b.data) && !(isTurned && isTransposeOf(a.data, b.data)))
    return View::Same;
  if (isTransposeOf(a.data, b.data))
    return View::Transposed;
  if (a.data.type == b.data.type && a.data.bytes.data == b.data.bytes.data && a.data.elements() > 0)
    return View::Reshaped;
  return std::nullopt;
}

void Restorer::join(ValueId kept, ValueId copy, View view) {
  ValueRecord &value = model.values[copy];
  TensorRole &role = model.values[kept].role;
  role.copies.push_back(value.name);
  llvm::append_range(role.copies, std::exchange(value.role.copies, {}));
  size_t first = role.aliases.size();
  role.aliases.push_back(value.name);
  llvm::append_range(role.aliases, value.role.aliases);
  if (!value.role.author.empty() && value.role.author != role.author)
    role.aliases.push_back(value.role.author);
  if ((view == View::Transposed) !=
      ((role.layout == Layout::Transposed) != (value.role.layout == Layout::Transposed)))
    llvm::append_range(role.turnedAliases, llvm::drop_begin(role.aliases, first));
  if (view == View::Reshaped)
    computeInstead(copy, "Reshape", {kept, addIntegers(value.name + "_shape", value.data.shape)});
  else
    computeInstead(copy, view == View::Same ? "Identity" : "Transpose", kept);
}

ValueId Restorer::unfold(ValueId id, const std::string &stem, bool mayBeWhole) {
  constexpr int64_t maxUnfoldedElements = 1 << 24;
  ValueRecord &value = model.values[id];
  if (unfoldedElements + value.data.elements() > maxUnfoldedElements ||
      !llvm::is_contained(model.graph.initializers, id))
    return noValue;
  unfoldedElements += value.data.elements();
  std::optional<Repetition> repetition = findRepetition(value.data);
  if (!repetition)
    return noValue;
  const auto &[op, source, operand] = *repetition;
  // A mask has only a few values, and is faster as it is.
  if (value.role.kind != Role::Parameter && source.elements() <= 4)
    return noValue;
  bool isWhole = mayBeWhole && op == "Expand" &&
                 source.elements() * value.data.shape[0] == value.data.elements();
  TensorRole role = value.role;
  role.aliases.push_back(value.name);
  role.mayBeAbsent = true;
  role.formerNames.push_back(value.name);
  ValueId distinct = addInitializer(stem + (isWhole ? "" : ".used"), source, std::move(role));
  computeInstead(id, op, {distinct, addConstant(value.name + "_places", operand)});
  return distinct;
}

} // namespace gradc::importer
