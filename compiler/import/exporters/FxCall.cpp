#include "compiler/import/exporters/FxCall.h"

#include "compiler/import/roles/Names.h"

using namespace mlir;

namespace gradc::importer {
namespace {

StringRef takeName(StringRef text) {
  return text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
}

/// From `%y : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args = (%x, 1),
/// kwargs = {})`.
FxCall parse(StringRef text) {
  auto [target, rest] = text.split("[target=").second.split("](args = (");
  FxCall call{.op = lastPart(ownerOf(target))};
  for (StringRef piece : llvm::drop_begin(llvm::split(rest, '%')))
    call.tensors.push_back(takeName(piece));
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at < rest.size() && depth >= 0; ++at) {
    depth += llvm::is_contained({'(', '[', '{'}, rest[at]) ? 1 : 0;
    depth -= llvm::is_contained({')', ']', '}'}, rest[at]) ? 1 : 0;
    if (depth < 0 || (depth == 0 && rest[at] == ','))
      if (StringRef argument = rest.slice(std::exchange(start, at + 1), at).trim();
          !argument.empty())
        call.arguments.push_back(argument);
  }
  return call;
}

bool isAmong(StringRef name, std::initializer_list<StringRef> ops) {
  name = withoutNumber(name);
  name.consume_back("_default");
  return llvm::is_contained(ops, name);
}

} // namespace

FxCalls::FxCalls(Model &model) {
  llvm::StringMap<FxCall *> byText;
  forEachNode(model.graph, [&](NodeRecord &node) {
    if (!node.fxNode.contains("](args = ("))
      return;
    FxCall *&call = byText[node.fxNode];
    call = call ? call : &all.emplace_back(parse(node.fxNode));
    call->nodes.push_back(&node);
    byNode[&node] = call;
    names.insert(nameOf(&node));
  });
}

StringRef FxCalls::nameOf(const NodeRecord *node) const {
  return of(node) ? takeName(node->fxNode.drop_front()) : "";
}

std::optional<LayerArguments> layerArgumentsOf(const FxCall &call) {
  StringRef op = call.op;
  if (op == "linear" || op.starts_with("conv") || call.isBatchNorm() || op == "instance_norm" ||
      op == "native_group_norm")
    return LayerArguments{1, 2};
  if (op.ends_with("layer_norm") || op == "group_norm")
    return LayerArguments{2, 3};
  if (op == "addmm")
    return LayerArguments{2, 0};
  if (op.ends_with("rms_norm"))
    return LayerArguments{2};
  if (op.contains("prelu"))
    return LayerArguments{1};
  return op == "embedding" ? std::optional(LayerArguments{0}) : std::nullopt;
}

bool isRepeating(StringRef name) {
  return isAmong(name, {"embedding", "expand", "expand_as", "gather", "index", "index_select",
                        "repeat", "repeat_interleave", "tile"});
}

bool isSlicing(StringRef name) {
  return name.contains("_split_") || isAmong(name, {"chunk", "getitem", "narrow", "select", "slice",
                                                    "split", "split_with_sizes", "unbind"});
}

bool isRearranging(StringRef name) {
  return isRepeating(name) || isSlicing(name) || isDetach(name) ||
         isAmong(name, {"_to_copy",
                        "_unsafe_view",
                        "alias",
                        "cat",
                        "clone",
                        "contiguous",
                        "convert_element_type",
                        "flatten",
                        "flip",
                        "numpy_t",
                        "permute",
                        "reshape",
                        "roll",
                        "squeeze",
                        "stack",
                        "t",
                        "to",
                        "transpose",
                        "type_as",
                        "unflatten",
                        "unsqueeze",
                        "view"});
}

bool isLiteral(StringRef name) {
  return isAmong(name, {"arange", "empty", "eye", "full", "full_like", "lift_fresh_copy",
                        "linspace", "new_full", "new_ones", "new_zeros", "ones", "ones_like",
                        "scalar_tensor", "zeros", "zeros_like"});
}

bool isDetach(StringRef name) { return isAmong(name, {"detach", "detach_"}); }

} // namespace gradc::importer
