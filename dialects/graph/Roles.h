// The table of roles, as attributes of the declarations. The importer fills it in, and nothing
// later has to guess from a name.
#pragma once

#include "dialects/graph/Ops.h"

namespace gradc::graph {

/// Texts, which the manifest has under the same keys.
namespace role {
/// `parameter`, `buffer` or `constant` for what is stored, and otherwise one of those below.
constexpr llvm::StringLiteral kind = "role";
constexpr llvm::StringLiteral evidence = "evidence";
constexpr llvm::StringLiteral author = "author";
constexpr llvm::StringLiteral layout = "layout";
} // namespace role

/// What a checkpoint of version 1 may have for a parameter. See gradc_abi_lineage.
namespace lineage {
constexpr llvm::StringLiteral mayBeAbsent = "may_be_absent";
constexpr llvm::StringLiteral splitFrom = "split_from";
constexpr llvm::StringLiteral initial = "initial";
constexpr llvm::StringLiteral copies = "copies";
} // namespace lineage

/// Empty if it is not set.
inline llvm::StringRef textOf(DeclareOp op, llvm::StringRef key) {
  auto text = op->getAttrOfType<mlir::StringAttr>(key);
  return text ? text.getValue() : "";
}

inline void setText(DeclareOp op, llvm::StringRef key, llvm::StringRef text) {
  if (!text.empty())
    op->setAttr(key, mlir::StringAttr::get(op.getContext(), text));
}

inline llvm::SmallVector<llvm::StringRef> textsOf(DeclareOp op, llvm::StringRef key) {
  auto list = op->getAttrOfType<mlir::ArrayAttr>(key);
  return list ? llvm::to_vector(list.getAsValueRange<mlir::StringAttr>())
              : llvm::SmallVector<llvm::StringRef>();
}

} // namespace gradc::graph
