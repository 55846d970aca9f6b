#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::plan {

/// Its scratch and saved arenas, once memory is planned.
int64_t workspaceOf(EntryOp entry);

/// Makes the entry's workspace fit, or else as small as it can be. Returns the smallest budget that
/// gives this plan. Unless it may go `deep`, no kernel runs more than twice.
int64_t fitWorkspace(EntryOp entry, const mlir::SymbolTable &kernels, int64_t budget, bool deep);

/// Whether the runtime counts the entry in a program's `workspace_bytes`.
bool isTheStep(llvm::StringRef entry, const mlir::SymbolTable &symbols);

} // namespace gradc::plan
