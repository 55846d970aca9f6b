#include "compiler/import/exporters/TorchState.h"

#include "compiler/import/roles/Names.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// From `['a.weight', 'view_3']`.
SmallVector<StringRef> quotedIn(StringRef list) {
  SmallVector<StringRef> names;
  for (list = list.split('\'').second; !list.empty();
       list = list.split('\'').second.split('\'').second)
    names.push_back(list.split('\'').first);
  return names;
}

bool isFusedWithBatchNorm(const FxCall &call, const NodeRecord &node) {
  return call.isBatchNorm() && llvm::is_contained({"Conv", "ConvTranspose", "Gemm"}, node.op);
}

StringRef layerArgumentAt(const FxCall &call, LayerArguments layer, const Port &port,
                          const ValueRecord &value) {
  StringRef op = port.node->op;
  if (op == "Mul" || op == "Add")
    return value.data.shape.empty() ? "0" : call.argument(op == "Mul" ? layer.weight : layer.bias);
  if (op == "InstanceNormalization" && call.op.contains("group_norm"))
    return port.index == 0 ? "" : "None";
  if (op == "Gather" || op == "Transpose")
    return port.index == 0 && call.op != "addmm" && !call.op.contains("norm")
               ? call.argument(layer.weight)
               : "";
  if (!op.ends_with("Normalization") &&
      !llvm::is_contained({"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"}, op))
    return "";
  if (port.index == 0)
    return call.argument(call.op == "addmm" ? 1 : 0);
  // Without running statistics, the arguments that follow are numbers.
  return call.argument(port.index == 1 ? layer.weight : layer.bias + port.index - 2);
}

} // namespace

TorchState::TorchState(const Model &model, const FxCalls &calls) : calls(calls) {
  for (StringRef line : llvm::split(model.torchSignature.split("# outputs").first, '\n')) {
    auto [placeholder, rest] = line.trim().split(": ");
    StringRef target = rest.split(" target='").second.split('\'').first;
    if (target.empty())
      continue;
    targets[placeholder] = target;
    kinds[target] = rest.split(' ').first;
    if (isParameter(target))
      parameters.push_back(target);
  }
  untraced.insert(parameters.begin(), parameters.end());
  for (const ValueRecord &value : model.values)
    if (value.isStored())
      for (const std::string &source : provenanceOf(value).sources)
        untraced.erase(source);
  for (const FxCall &call : calls.all)
    for (StringRef tensor : call.tensors)
      untraced.erase(targetOf(tensor).str());
  for (StringRef name : untraced)
    untracedByModule[ownerOf(name)].push_back(name);
}

SmallVector<StringRef> TorchState::foldedCalls(const ValueRecord &value) const {
  SmallVector<StringRef> names = quotedIn(value.foldedFrom);
  names.push_back(value.name);
  // The steps within one call have made-up names.
  llvm::erase_if(names, [&](StringRef name) { return isListed(name) || isGeneratedName(name); });
  return names;
}

Provenance TorchState::provenanceOf(const ValueRecord &value) const {
  if (isListed(value.name))
    return {{value.name}, Layout::Same};
  Provenance provenance;
  for (StringRef name : quotedIn(value.foldedFrom))
    if (isListed(name))
      provenance.sources.push_back(name.str());
  SmallVector<StringRef> steps = foldedCalls(value);
  // Any arithmetic before a lookup is that of its indices.
  bool isExact = withoutNumber(value.name) == "embedding" ||
                 llvm::all_of(steps, [](StringRef step) { return isRearranging(step); });
  provenance.layout = isExact ? Layout::Rearranged : Layout::Computed;
  return provenance;
}

StringRef TorchState::argumentAt(const Port &port, const ValueRecord &value) const {
  const FxCall &call = *calls.of(port.node);
  if (std::optional<LayerArguments> layer = layerArgumentsOf(call))
    return layerArgumentAt(call, *layer, port, value);
  // Indexing moves its axes to the front, which leaves the first ones where they are.
  if (call.op == "index" && port.node->op == "GatherND" && port.index == 0 &&
      !call.argument(1).contains("None"))
    return call.argument(0);
  bool takesThemInOrder = llvm::is_contained({"add", "bmm", "div", "matmul", "maximum", "minimum",
                                              "mm", "mul", "pow", "sub", "where"},
                                             call.op) &&
                          call.nodes.size() == 1;
  return takesThemInOrder ? call.argument(port.index) : "";
}

std::optional<Provenance> TorchState::byArgument(const Port &port, const ValueRecord &value) const {
  const FxCall *call = calls.of(port.node);
  if (!call)
    return std::nullopt;
  if (isFusedWithBatchNorm(*call, *port.node) && port.index > 0)
    return Provenance{{targetOf(call->argument(3)).str()}, Layout::Computed, true};
  StringRef argument = argumentAt(port, value);
  if (argument.empty())
    return byAllArguments(*call, port, value);
  if (StringRef target = targetOf(argument); !target.empty()) {
    bool isTurned = call->op == "linear" && port.node->op == "MatMul" && port.index == 1;
    bool isReshaped = layerArgumentsOf(*call) && call->op != "linear" &&
                      value.data.shape.size() > 1 &&
                      llvm::is_contained({"Add", "Mul", "PRelu"}, port.node->op);
    return Provenance{{target.str()},
                      isTurned ? Layout::Transposed
                               : (isReshaped ? Layout::Rearranged : Layout::Same)};
  }
  if (!argument.consume_front("%") || isLiteral(argument))
    return Provenance();
  // What another call gave is this tensor only by chance, as `1 + zeros` is a norm's ones.
  if (isRearranging(argument) || argument == value.name || calls.contains(argument))
    return std::nullopt;
  Provenance own = provenanceOf(value);
  StringRef module = port.node->modulePath;
  if (!own.sources.empty() && withoutNumber(argument) == withoutNumber(value.name))
    return std::nullopt;
  if (auto found = untracedByModule.find(module);
      found != untracedByModule.end() && found->second.size() == 1 && !value.data.shape.empty())
    return Provenance{{found->second.front().str()}, Layout::Computed};
  return isListed(value.name) ? std::optional(Provenance()) : std::nullopt;
}

std::optional<Provenance> TorchState::byAllArguments(const FxCall &call, const Port &port,
                                                     const ValueRecord &value) const {
  Provenance provenance = provenanceOf(value);
  SmallVector<StringRef> named;
  bool hasOthers = false;
  for (StringRef tensor : call.tensors) {
    if (StringRef target = targetOf(tensor); !target.empty())
      named.push_back(target);
    else
      hasOthers |= !isLiteral(tensor) && !calls.contains(tensor);
  }
  if (named.empty())
    return hasOthers || !isListed(value.name) ? std::nullopt : std::optional(Provenance());
  // A recurrent layer's zeros take their shape from a weight, and its weights theirs from a state.
  bool isRecurrent = llvm::is_contained({"GRU", "LSTM", "RNN"}, port.node->op);
  if (isRecurrent && port.index <= 3)
    provenance.layout = Layout::Rearranged;
  if (isRecurrent && port.index > 2 &&
      llvm::none_of(provenance.sources, [](StringRef name) { return name.contains("bias"); }))
    return value.data.isSplat() && !isListed(value.name) ? std::optional(Provenance())
                                                         : std::nullopt;
  for (std::string &source : provenance.sources) {
    const StringRef *same = llvm::find_if(named, [&](StringRef name) { return name == source; });
    if (same == named.end())
      same =
          llvm::find_if(named, [&](StringRef name) { return lastPart(name) == lastPart(source); });
    if (same == named.end() && (named.size() > 1 || provenance.sources.size() > 1 || hasOthers))
      return std::nullopt;
    source = (same == named.end() ? named.front() : *same).str();
  }
  return provenance.sources.empty() ? std::nullopt : std::optional(provenance);
}

std::string TorchState::ownParameter(StringRef module, StringRef source, bool isSplat) const {
  for (StringRef prefix = module;; prefix = ownerOf(prefix)) {
    for (StringRef rest = source; !rest.empty(); rest = rest.split('.').second)
      if (std::string name = dotted(prefix, rest); name == source || untraced.contains(name))
        return name;
    if (auto found = untracedByModule.find(module);
        isSplat && prefix == module && found != untracedByModule.end() && found->second.size() == 1)
      return found->second.front().str();
    if (prefix.empty())
      return source.str();
  }
}

Provenance TorchState::provenanceAt(const Use &use, const ValueRecord &value) const {
  Provenance provenance = provenanceOf(value);
  if (use.path.empty() || use.path.front().node->inFunction)
    return provenance;
  // Equal views may have been merged too, so the call of the last node counts most.
  if (std::optional<Provenance> last = byArgument(use.path.back(), value);
      last && (use.path.size() == 1 || !last->sources.empty())) {
    if (use.path.size() > 1)
      last->layout = provenance.layout;
    return *last;
  }
  if (use.path.size() > 1)
    provenance = byArgument(use.path.front(), value).value_or(provenance);
  // One module's fresh factor and term may be equal too.
  const NodeRecord &user = *use.user();
  std::string usual = dotted(user.modulePath, user.op == "Mul" ? "weight" : "bias");
  bool isUsual =
      value.data.isSplat() && (user.op == "Mul" || user.op == "Add") && untraced.contains(usual);
  for (std::string &source : provenance.sources)
    if (isParameter(source))
      source = isUsual ? usual : ownParameter(user.modulePath, source, value.data.isSplat());
  return provenance;
}

} // namespace gradc::importer
