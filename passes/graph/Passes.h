#pragma once

#include "dialects/graph/Builder.h"

#include <mlir/Pass/Pass.h>

namespace gradc::graph {

#define GEN_PASS_DECL
#include "passes/graph/Passes.h.inc"

/// The entry that evaluates without writing outputs.
constexpr llvm::StringLiteral lossEntry = "evaluate_loss";
/// Pairs each graph.feature of that entry with one of "evaluate", which may have more.
constexpr llvm::StringLiteral featureNumber = "number";

/// The entry of this name, or null.
inline EntryOp findEntry(mlir::ModuleOp module, llvm::StringRef name) {
  return module.lookupSymbol<EntryOp>(name);
}

/// Appends a copy of an entry to its module.
inline EntryOp copyEntry(EntryOp entry, llvm::StringRef name) {
  EntryOp copy = entry.clone();
  copy.setSymName(name);
  entry->getBlock()->push_back(copy);
  return copy;
}

/// The writes of an entry to one kind of slot.
inline llvm::SmallVector<WriteOp> writesOf(EntryOp entry, Slot slot) {
  return llvm::filter_to_vector(entry.getOps<WriteOp>(),
                                [&](WriteOp write) { return write.getSlot() == slot; });
}

} // namespace gradc::graph
