#include "compiler/import/edits/JoinedLayers.h"

#include "compiler/import/roles/Names.h"

#include <numeric>

using namespace mlir;

namespace gradc::importer {
namespace {

using Sizes = std::vector<int64_t>;

/// The node that takes a layer's result, after any bias.
const NodeRecord *consumerOf(const Wiring &wiring, ValueId result) {
  const NodeRecord *bias = wiring.onlyReader(result, "Add");
  return wiring.onlyReader(bias ? bias->output(0) : result);
}

Sizes sizesOfHeads(const NodeRecord &attention, int64_t outputs) {
  int64_t heads = attention.integer("num_heads");
  int64_t keyHeads = attention.integer("kv_num_heads");
  if (attention.input(1) != noValue || std::min(heads, keyHeads) < 1 ||
      std::max(heads, keyHeads) > outputs)
    return {};
  int64_t width = outputs / (heads + (2 * keyHeads));
  return {heads * width, keyHeads * width, keyHeads * width};
}

Sizes sizesOfSplit(const Model &model, const NodeRecord &split, int64_t outputs) {
  if (split.integer("axis") != -1 || split.outputs.empty())
    return {};
  if (const AttributeRecord *listed = split.attribute("split"))
    return listed->integers;
  Sizes sizes(split.outputs.size(), outputs / std::ssize(split.outputs));
  if (split.input(1) == noValue)
    return sizes;
  const StoredTensor &listed = model.values[split.input(1)].data;
  if (listed.type != DataType::Int64 || listed.elements() != std::ssize(sizes))
    return {};
  std::memcpy(sizes.data(), listed.bytes.data.data(), listed.bytes.data.size());
  return sizes;
}

} // namespace

std::vector<LayerPart> findParts(const Model &model, const Wiring &wiring, const MatrixLayer &layer,
                                 StringRef module) {
  SmallVector<StringRef, 3> names;
  if (lastPart(module) == "qkv_proj")
    names = {"q_proj", "k_proj", "v_proj"};
  else if (lastPart(module) == "gate_up_proj")
    names = {"gate_proj", "up_proj"};
  const NodeRecord *consumer = names.empty() ? nullptr : consumerOf(wiring, layer.node->output(0));
  Sizes sizes;
  if (consumer && consumer->op == "GroupQueryAttention")
    sizes = sizesOfHeads(*consumer, layer.outputs);
  else if (consumer && consumer->op == "Split")
    sizes = sizesOfSplit(model, *consumer, layer.outputs);
  if (sizes.size() != names.size() ||
      llvm::any_of(sizes, [&](int64_t size) { return size < 1 || size > layer.outputs; }) ||
      std::reduce(sizes.begin(), sizes.end()) != layer.outputs)
    return {};
  std::vector<LayerPart> parts;
  int64_t first = 0;
  for (auto [name, size] : llvm::zip_equal(names, sizes))
    parts.push_back({dotted(ownerOf(module), name), std::exchange(first, first + size), size});
  return parts;
}

} // namespace gradc::importer
