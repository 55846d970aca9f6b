#include "compiler/import/translate/Registry.h"

#include "compiler/import/ops/Bags.h"
#include "compiler/import/translate/HostNodes.h"
#include "compiler/import/translate/KnownAttributes.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// The rows of a node's op, by their opsets.
const std::map<int64_t, OpRow> *versionsOf(const NodeRecord &node) {
  static const auto table = [] {
    std::map<std::pair<StringRef, StringRef>, std::map<int64_t, OpRow>> rows;
    for (auto *family :
         {activationOps, attentionOps,     controlFlowOps,    convolutionOps,  elementwiseOps,
          embeddingOps,  generatorOps,     indexingOps,       layoutOps,       lossOps,
          matrixOps,     normalizationOps, poolingOps,        quantizationOps, randomOps,
          recurrentOps,  reductionOps,     resizeOps,         samplingOps,     signalOps,
          slicingOps,    featureOps,       quantizedLayerOps, selectionOps,    expertOps})
      for (const OpRow &row : family())
        rows[{row.domain, row.name}].emplace(row.opset, row);
    return rows;
  }();
  auto found = table.find({node.domain, node.op});
  return found == table.end() ? nullptr : &found->second;
}

const OpRow *rowOf(const NodeRecord &node) {
  const auto *versions = versionsOf(node);
  if (!versions)
    return nullptr;
  auto later = versions->upper_bound(node.opset);
  return later == versions->begin() ? nullptr : &std::prev(later)->second;
}

std::string whyNotTensor(const DeclaredType &type, bool mayBeUntyped) {
  if (!type.otherKind.empty())
    return ("is " + type.otherKind + ", and only tensors are supported").str();
  if (byteWidth(unpackedType(type.element)) == 0 &&
      !(mayBeUntyped && type.element == DataType::Undefined))
    return "has the type " + typeName(type.element) + ", which is not supported";
  return "";
}

} // namespace

std::string whyUnknown(const NodeRecord &node) {
  auto among = [&](std::initializer_list<StringRef> ops) {
    return llvm::is_contained(ops, node.op);
  };
  if (rowOf(node))
    return whyAttributesUnknown(node);
  if (const auto *versions = versionsOf(node))
    return node.opset <= 0
               ? "the model imports no opset of its domain"
               : llvm::formatv("it is known from opset {0} on, and the model has opset {1}",
                               versions->begin()->first, node.opset)
                     .str();
  if (node.domain == classicMl && node.op.starts_with("TreeEnsemble"))
    return "a tree's result is constant between its splits, so no gradient can train it or pass "
           "through it; fit it again in its own library, or use a linear model or an MLP";
  if (node.domain == classicMl && node.op.starts_with("SVM"))
    return "a support vector machine is fitted by a solver of its own, which chooses its vectors, "
           "and not by gradient steps; fit it again in its own library, or use a linear model or "
           "an MLP";
  if (!node.domain.empty())
    return "gradc does not know this op of the domain " + quote(node.domain);
  if (node.op.contains("Sequence"))
    return "sequences are not supported";
  if (node.op.starts_with("Optional"))
    return "optionals are not supported";
  if (node.op.starts_with("String") || among({"RegexFullMatch", "TfIdfVectorizer"}))
    return "text processing is not supported";
  if (among({"NonMaxSuppression", "ImageDecoder"}))
    return "it prepares or sorts out data, and has no part in training; export the model without "
           "it";
  if (node.op == "DequantizePacked")
    return "block formats of packed integers are not supported";
  return "gradc does not know this op at opset " + std::to_string(node.opset);
}

const OpRow *findOp(const NodeRecord &node) {
  static const OpRow aroundBags{"", 0, variadic, passBags};
  if (node.isOfBags)
    return &aroundBags;
  return whyAttributesUnknown(node).empty() ? rowOf(node) : nullptr;
}

std::vector<Unsupported> findUnsupported(Model &model, bool partition) {
  std::vector<Unsupported> found;
  for (bool isOutput : {false, true})
    for (ValueId id : isOutput ? model.graph.outputs : model.graph.inputs)
      if (std::string why = whyNotTensor(model.values[id].declared, isOutput); !why.empty())
        found.push_back({nullptr, (isOutput ? "the output " : "the input ") +
                                      quote(model.values[id].name) + " " + why});
  forEachNode(model.graph, [&](NodeRecord &node) {
    if (!findOp(node) && !(partition && canRunOnHost(node)))
      return found.push_back({&node, whyUnknown(node)});
    for (ValueId input : node.inputs) {
      if (input == noValue || !model.values[input].isStored())
        continue;
      const ValueRecord &value = model.values[input];
      if (std::string why = whyNotTensor({value.data.type}, false); !why.empty())
        return found.push_back({&node, "its input " + quote(value.name) + " " + why});
    }
  });
  return found;
}

} // namespace gradc::importer
