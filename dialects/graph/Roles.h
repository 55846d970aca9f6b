// The table of roles, as attributes of the declarations. The importer fills it in, and nothing
// later has to guess from a name.
#pragma once

#include "dialects/graph/Ops.h"
#include "dialects/graph/Purpose.h"

#include <mlir/IR/Builders.h>

namespace gradc::graph {

/// The manifest has them under the same keys.
namespace role {
/// `parameter`, `buffer` or `constant` for what is stored, and otherwise the name of a Purpose.
constexpr llvm::StringLiteral kind = "role";
constexpr llvm::StringLiteral evidence = "evidence";
constexpr llvm::StringLiteral author = "author";
constexpr llvm::StringLiteral layout = "layout";
constexpr llvm::StringLiteral inDoubt = "in_doubt";
constexpr llvm::StringLiteral sampleAxis = "sample_axis";
/// Of the module: why axis 0 does not count the samples, and what a classifier calls its classes.
constexpr llvm::StringLiteral samples = "graph.samples";
constexpr llvm::StringLiteral classes = "graph.classes";
/// Of the module: what an export remembers of its table, whether a BatchNorm has one value for each
/// sample and channel, and whether the model's own loss adds up over the samples.
constexpr llvm::StringLiteral table = "graph.table";
constexpr llvm::StringLiteral needsTwoSamples = "graph.needs_two_samples";
constexpr llvm::StringLiteral lossIsSum = "graph.loss_is_sum";
/// Of the module: its loss takes each two consecutive samples as a pair.
constexpr llvm::StringLiteral takesPairs = "graph.takes_pairs";
/// Of the module: JSON on how to give the weights back to their author.
constexpr llvm::StringLiteral origin = "graph.origin";
} // namespace role

/// What a checkpoint of version 1 may have for a parameter. See gradc_abi_lineage.
namespace lineage {
constexpr llvm::StringLiteral mayBeAbsent = "may_be_absent";
constexpr llvm::StringLiteral formerNames = "former_names";
constexpr llvm::StringLiteral initial = "initial";
constexpr llvm::StringLiteral copies = "copies";
} // namespace lineage

/// What the passes that save work tell of it.
namespace savings {
/// Of an input: the entries that read it only through their features.
constexpr llvm::StringLiteral behindFeatures = "behind_features";
/// Of the module, in words for the user: what training leaves out or keeps, or else why it does
/// not.
constexpr llvm::StringLiteral skipped = "graph.skipped", whyNotSkipped = "graph.why_not_skipped";
constexpr llvm::StringLiteral cached = "graph.cached", whyNotCached = "graph.why_not_cached";
} // namespace savings

/// Empty if it is not set.
inline llvm::StringRef textOf(mlir::Operation *op, llvm::StringRef key) {
  auto text = op->getAttrOfType<mlir::StringAttr>(key);
  return text ? text.getValue() : "";
}

inline void setText(mlir::Operation *op, llvm::StringRef key, llvm::StringRef text) {
  if (!text.empty())
    op->setAttr(key, mlir::StringAttr::get(op->getContext(), text));
}

inline llvm::SmallVector<llvm::StringRef> textsOf(mlir::Operation *op, llvm::StringRef key) {
  auto list = op->getAttrOfType<mlir::ArrayAttr>(key);
  return list ? llvm::to_vector(list.getAsValueRange<mlir::StringAttr>())
              : llvm::SmallVector<llvm::StringRef>();
}

inline Purpose purposeOf(DeclareOp op) {
  const auto *found = llvm::find(purposeNames, textOf(op, role::kind));
  if (found != std::end(purposeNames))
    return static_cast<Purpose>(found - purposeNames);
  if (op.getLossOnly())
    return op.getIndexLimit() ? Purpose::Labels : Purpose::Target;
  return Purpose::Data;
}

inline void setPurpose(DeclareOp op, Purpose purpose) {
  setText(op, role::kind, purposeNames[static_cast<int>(purpose)]);
}

/// Nothing for a tensor that is the same for all samples, or that combines them.
inline std::optional<int64_t> sampleAxisOf(DeclareOp op) {
  auto axis = op->getAttrOfType<mlir::IntegerAttr>(role::sampleAxis);
  return axis ? std::optional(axis.getInt()) : std::nullopt;
}

/// The extent that counts samples. Nothing if no input has them.
inline std::optional<Dim> sampleCountOf(mlir::ModuleOp module) {
  for (DeclareOp input : declarationsOf(module, Slot::Input))
    if (std::optional<int64_t> axis = sampleAxisOf(input))
      return shapeOf(input.getType())[*axis];
  return std::nullopt;
}

inline void setSampleAxis(DeclareOp op, std::optional<int64_t> axis) {
  op->removeAttr(role::sampleAxis);
  if (axis)
    op->setAttr(role::sampleAxis, mlir::Builder(op).getI64IntegerAttr(*axis));
}

} // namespace gradc::graph
