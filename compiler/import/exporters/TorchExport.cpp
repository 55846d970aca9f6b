#include "compiler/import/exporters/Exporters.h"
#include "compiler/import/exporters/TorchState.h"
#include "compiler/import/roles/Names.h"
#include "compiler/import/roles/Restorer.h"
#include "compiler/import/roles/Roles.h"
#include "compiler/import/roles/Values.h"

#include <llvm/ADT/MapVector.h>

using namespace mlir;

namespace gradc::importer {
namespace {

class TorchExport {
public:
  explicit TorchExport(Model &model)
      : model(model), calls(model), state(model, calls), restorer(model),
        tracesFolds(llvm::any_of(model.values,
                                 [](const auto &value) { return !value.foldedFrom.empty(); })) {}

  void restore() {
    for (const auto &[id, uses] : findUses(model))
      if (isFloat(model.values[id].data.type) && !uses.empty())
        separate(id, uses);
    for (const FxCall &call : calls.all) {
      restoreBias(call);
      noteAliases(call);
    }
    settleParameters();
    noteStaleBuffers();
    restorer.finish();
  }

private:
  /// The uses that stand for one tensor.
  struct Claim {
    Provenance provenance;
    SmallVector<const Use *> uses;
  };

  void separate(ValueId id, ArrayRef<Use> uses) {
    const ValueRecord &value = model.values[id];
    const Provenance own = state.provenanceOf(value);
    SmallVector<StringRef> steps = state.foldedCalls(value);
    bool isPiece = llvm::any_of(steps, isSlicing);
    using Key = std::pair<std::vector<std::string>, ValueId>;
    llvm::MapVector<Key, Claim, std::map<Key, unsigned>> claims;
    for (const Use &use : uses) {
      Provenance provenance = state.provenanceAt(use, value);
      // The equal pieces of a fresh bias go by the weights of their layers.
      Claim &claim = claims[{provenance.sources, isPiece ? use.weight : noValue}];
      if (claim.uses.empty())
        claim.provenance = std::move(provenance);
      claim.uses.push_back(&use);
    }
    // A made-up name stays with a literal, or else with the first use.
    auto *keeper = llvm::find_if(claims, [&](const auto &it) {
      return state.isListed(value.name) ? it.first.first == own.sources : it.first.first.empty();
    });
    keeper = keeper == claims.end() ? claims.begin() : keeper;
    for (const auto &entry : claims) {
      const Claim &claim = entry.second;
      ValueId holder = &entry == keeper ? id : split(id, claim, uses);
      describe(holder, claim, value);
      model.values[holder].role.isPiece = isPiece;
      if (model.values[holder].role.kind == Role::Parameter)
        holders.emplace_back(holder, id, claim.uses.front()->place == Place::Other);
    }
  }

  ValueId split(ValueId id, const Claim &claim, ArrayRef<Use> all) {
    const ValueRecord &value = model.values[id];
    const Provenance &provenance = claim.provenance;
    if (provenance.sources.empty())
      return restorer.split(id, value.name + ".constant", claim.uses, all);
    const std::string &source = provenance.sources.front();
    std::string name = source;
    if (provenance.isFused)
      name = dotted(ownerOf(source),
                    claim.uses.front()->place == Place::Bias ? "folded_bias" : "folded_weight");
    else if (provenance.layout == Layout::Transposed && !value.data.isSplat())
      name += ".transposed";
    else if (provenance.sources.size() > 1 || !value.data.isSplat())
      name += provenance.layout == Layout::Same ? "" : ".folded";
    return restorer.split(id, name, claim.uses, all);
  }

  /// `merged` is the tensor of the file that it is or was split from.
  void describe(ValueId id, const Claim &claim, const ValueRecord &merged) {
    TensorRole &role = model.values[id].role;
    const auto &[sources, layout, isFused] = claim.provenance;
    auto parameters = llvm::filter_to_vector(
        sources, [&](const std::string &name) { return state.isParameter(name); });
    bool isWeight = llvm::any_of(claim.uses, [](const Use *use) {
      return isWeightPlace(use->place) && !use->user()->op.ends_with("Normalization");
    });
    role.layout = layout;
    readBuffers.insert(sources.begin(), sources.end());
    if (isFused) {
      role.kind = Role::Parameter;
      role.evidence = "the exporter folded a BatchNorm into " + describeUse(*claim.uses.front());
    } else if (!parameters.empty()) {
      role.kind = Role::Parameter;
      role.author = parameters.size() == 1 ? parameters.front() : "";
      role.aliases = {parameters.begin(), parameters.end()};
      role.evidence = layout == Layout::Same ? "the file lists it as a parameter"
                                             : "folded from the parameter " + quote(parameters[0]);
      role.mayBeAbsent |= !state.isParameter(merged.name) && !isWeight;
      if (layout != Layout::Computed)
        held.insert(parameters.begin(), parameters.end());
    } else if (layout == Layout::Same && !sources.empty()) {
      role.kind = state.isBuffer(sources.front()) ? Role::Buffer : Role::Constant;
      role.author = sources.front();
      role.evidence = role.kind == Role::Buffer ? "the file lists it as a buffer"
                                                : "the file lists it as a constant";
    } else if (tracesFolds || !isWeight || claim.provenance.layout == Layout::Unknown) {
      role.kind = Role::Constant;
      role.layout = Layout::Unknown;
      role.evidence = "the exporter made it from no parameter";
      bool isSplit = model.values[id].isAdded && !merged.data.shape.empty();
      role.isHeld = role.mayBeAbsent =
          !holdsInfinity(merged.data) &&
          (isSplit || isWeight || (state.parameters.empty() && !isGeneratedName(merged.name)));
    }
  }

  /// The optimizer drops a bias while it is all zeros, as many fresh ones are.
  void restoreBias(const FxCall &call) {
    std::optional<LayerArguments> layer = layerArgumentsOf(call);
    NodeRecord &node = *call.nodes.back();
    if (!layer || node.inputs.size() != 2 || node.input(1) == noValue ||
        node.output(0) == noValue ||
        !llvm::is_contained({"Conv", "ConvTranspose", "Gemm", "MatMul"}, node.op))
      return;
    StringRef author = state.targetOf(call.argument(layer->bias));
    const DeclaredType &result = model.values[node.output(0)].declared;
    if (!state.isParameter(author) || !isFloat(result.element) || !result.shape ||
        result.shape->size() < 2)
      return;
    const auto *outputs =
        std::get_if<int64_t>(node.op == "MatMul" ? &result.shape->back() : &(*result.shape)[1]);
    constexpr int64_t maxOutputs = 1 << 24;
    if (!outputs || *outputs < 1 || *outputs > maxOutputs ||
        (node.op == "MatMul" &&
         !llvm::is_contained(llvm::make_pointer_range(model.graph.nodes), &node)))
      return;

    auto [bias, isNew] = biases.try_emplace(author);
    if (isNew) {
      TensorRole role{.kind = Role::Parameter,
                      .evidence = "the exporter dropped this bias of zeros",
                      .layout = call.isBatchNorm() ? Layout::Computed : Layout::Same,
                      .author = call.isBatchNorm() ? "" : author.str(),
                      .mayBeAbsent = true};
      StringRef weight = model.values[node.input(1)].name;
      std::string ownBias = dotted(ownerOf(weight), "bias");
      std::string fusedName = state.isParameter(ownBias) ? ownBias : (weight + "_bias").str();
      bias->second = restorer.addInitializer(
          call.isBatchNorm() ? fusedName : author.str(),
          realTensor(result.element, *outputs, [](int64_t) { return 0.0; }), std::move(role));
      if (!call.isBatchNorm())
        held.insert(author.str());
    }
    ValueId id = bias->second;
    if (ValueId product = node.output(0); node.op == "MatMul")
      restorer.interpose(
          product, [&] { return restorer.addNode(node.name + "/Add", "Add", {product, id}); });
    else
      node.inputs.push_back(id);
  }

  /// The list has a tied parameter under each of its names, and the calls use only one.
  void noteAliases(const FxCall &call) {
    std::optional<LayerArguments> layer = layerArgumentsOf(call);
    if (!layer)
      return;
    StringRef module = call.nodes.front()->modulePath;
    for (auto [index, suffix] : {std::pair(layer->weight, "weight"), {layer->bias, "bias"}}) {
      StringRef target = state.targetOf(call.argument(index));
      if (std::string own = dotted(module, suffix);
          state.isParameter(target) && state.isParameter(own) && own != target)
        aliases[own] = target;
      // A layer that has had a BatchNorm folded in still trains its own weight.
      if (ValueId weight = call.nodes.back()->input(1); call.isBatchNorm() && weight != noValue)
        held.insert(model.values[weight].name);
    }
  }

  void settleParameters() {
    std::set<std::string> lost;
    for (auto [id, merged, isInOtherPlace] : holders) {
      TensorRole &role = model.values[id].role;
      const std::string author = role.author;
      for (const auto &[alias, target] : aliases)
        if (target == author)
          role.aliases.push_back(alias);
      if (role.layout == Layout::Computed && held.contains(author)) {
        // It cannot follow the parameter. One that is uniform took only its shape from it.
        role = {.kind = Role::Constant,
                .evidence = "computed from " + quote(author) + ", which trains elsewhere",
                .isHeld = !model.values[id].data.shape.empty(),
                .mayBeAbsent = true,
                .formerNames = role.formerNames};
        if (!model.values[id].data.isSplat())
          lost.insert(author);
      } else if (role.layout != Layout::Same && isInOtherPlace && !unfold(id, merged)) {
        lost.insert(author);
      }
    }
    for (StringRef name : state.parameters)
      if (lost.contains(name.str()) ||
          (!held.contains(name.str()) && !aliases.contains(name.str())))
        model.doubts.lostParameters.push_back(name.str());
  }

  void noteStaleBuffers() {
    for (StringRef line : llvm::split(model.torchSignature, '\n')) {
      StringRef name = line.split(": BUFFER_MUTATION target='").second.split('\'').first;
      if (readBuffers.contains(name.str()) &&
          !llvm::is_contained({"running_mean", "running_var"}, lastPart(name)))
        model.doubts.staleBuffers.push_back(name.str());
    }
  }

  /// Returns false if copies of the parameter's elements are left to drift apart.
  bool unfold(ValueId id, ValueId merged) {
    ValueRecord &value = model.values[id];
    SmallVector<StringRef> steps = state.foldedCalls(model.values[merged]);
    bool repeats = llvm::any_of(steps, isRepeating);
    if (!repeats && (value.role.layout != Layout::Computed || value.data.isSplat()))
      return true;
    // Of a fresh parameter, only an Expand shows where the copies are.
    if (value.data.isSplat() && llvm::any_of(steps, [](StringRef step) {
          return isRepeating(step) && withoutNumber(step) != "expand";
        }))
      return false;
    if (!hasCopies(value.data))
      return true;
    bool isNamed = !value.role.author.empty();
    if (restorer.unfold(id, isNamed ? value.role.author : value.name, isNamed) != noValue)
      return true;
    value.role.kind = Role::Constant;
    value.role.evidence = "the exporter repeated the elements of a parameter in it";
    return false;
  }

  Model &model;
  FxCalls calls;
  TorchState state;
  Restorer restorer;
  /// Earlier versions of the exporter do not say what they fold a tensor from.
  bool tracesFolds;
  /// Each tensor that trains, the file's tensor that it is from, and whether no layer reads it.
  std::vector<std::tuple<ValueId, ValueId, bool>> holders;
  /// The parameters that some tensor has the values of.
  std::set<std::string> held;
  /// Among other tensors.
  std::set<std::string> readBuffers;
  std::map<std::string, StringRef> aliases;
  std::map<StringRef, ValueId> biases;
};

} // namespace

void restoreTorchExport(Model &model) { TorchExport(model).restore(); }

} // namespace gradc::importer
