#include "compiler/WeightsFile.h"

#include "codegen/Descriptor.h"
#include "compiler/Files.h"
#include "support/Digest.h"
#include "support/Layout.h"
#include "support/Safetensors.h"

#include <gradc/abi.h>

using namespace mlir;

namespace gradc {
namespace {

SmallVector<graph::DeclareOp> frozenParameters(ModuleOp module) {
  return llvm::filter_to_vector(declarationsOf(module, graph::Slot::Parameter),
                                [](graph::DeclareOp op) { return op.isFrozen(); });
}

/// A tensor of the file: a parameter with its axes in some order.
struct Written : rt::TensorHeader {
  Written(graph::DeclareOp parameter, const Weights &weights, graph::AxesRef order)
      : source(weights.bytes(parameter.getName())), sourceOrder(graph::inversePermutation(order)) {
    Type element = parameter.getType().getElementType();
    name = parameter.getName().str();
    type = *rt::findType(codegen::typeCode(element), 8 * graph::byteWidth(element));
    for (int64_t axis : order)
      shape.push_back(parameter.getType().getDimSize(axis));
  }

  void read(function_ref<void(rt::Bytes)> use) const {
    rt::transferPieces(rt::Direction::Read, type, shape, sourceOrder.data(),
                       const_cast<std::byte *>(source.data()),
                       [&](size_t, rt::Bytes piece) { use(piece); });
  }

  uint64_t digest() const {
    rt::Digest sum;
    read([&](rt::Bytes piece) { sum.add(piece); });
    return sum.value();
  }

  ArrayRef<std::byte> source;
  graph::Axes sourceOrder;
};

/// Weights with adapters are a checkpoint, whose property tells the runtime to save only those.
rt::Metadata metadataFor(const LoraOptions &lora) {
  if (lora.patterns.empty())
    return {};
  return {{"format", "gradc-checkpoint"},
          {"version", "1"},
          {"parameters", "all"},
          {"property/float/lora.alpha", rt::concat(lora.alpha.value_or(lora.rank))}};
}

/// Those that fill whole cache lines come first, and so start at one.
bool comesFirst(const Written &a, const Written &b) {
  auto isRagged = [](const Written &tensor) { return tensor.bytes() % GRADC_ABI_ALIGNMENT != 0; };
  return isRagged(a) == isRagged(b) ? rt::widerFirst(a, b) : isRagged(b);
}

} // namespace

void noteDigests(ModuleOp module, const Weights &weights) {
  for (graph::DeclareOp parameter : frozenParameters(module)) {
    uint64_t digest = rt::Digest().add(weights.bytes(parameter.getName())).value();
    parameter->setAttr(codegen::initialDigestAttribute,
                       mlir::Builder(module).getI64IntegerAttr(static_cast<int64_t>(digest)));
  }
}

void markMappedWeights(ModuleOp module, bool always) {
  constexpr int64_t pageBytes = 4096;
  constexpr int64_t fewBytes = 64 * pageBytes;
  SmallVector<graph::DeclareOp> large = frozenParameters(module);
  llvm::erase_if(large,
                 [](graph::DeclareOp op) { return graph::maxBytes(op.getType()) < pageBytes; });
  int64_t bytes = 0;
  for (graph::DeclareOp parameter : large)
    bytes += graph::maxBytes(parameter.getType());
  if (always || bytes >= fewBytes)
    for (graph::DeclareOp parameter : large)
      parameter->setAttr(plan::mappedMark, UnitAttr::get(module.getContext()));
}

void writeWeights(const std::filesystem::path &path, ModuleOp module, const Weights &weights,
                  const LoraOptions &lora) {
  rt::Metadata metadata = metadataFor(lora);
  std::vector<Written> tensors;
  for (graph::DeclareOp parameter : declarationsOf(module, graph::Slot::Parameter)) {
    Written plain =
        tensors.emplace_back(parameter, weights, graph::allAxes(parameter.getType().getRank()));
    if (!parameter->hasAttr(plan::mappedMark))
      continue;
    metadata[rt::mappedKey] = "1";
    if (graph::Axes order = plan::storageOrderOf(parameter); !llvm::is_sorted(order)) {
      Written &stored = tensors.emplace_back(parameter, weights, order);
      stored.name = rt::storedName(plain.name, order);
      metadata[stored.name] = rt::concat(plain.digest(), " ", stored.digest());
    }
  }
  llvm::sort(tensors, comesFirst);
  writeFile(path, [&](function_ref<void(StringRef)> append) {
    append(rt::safetensorsHeader(std::vector<rt::TensorHeader>(tensors.begin(), tensors.end()),
                                 metadata));
    for (const Written &tensor : tensors)
      tensor.read([&](rt::Bytes piece) { append(rt::asText(piece)); });
  });
}

} // namespace gradc
