// A kernel that no statement joins, since a library or a generator of its own does all of it.
#pragma once

#include "passes/plan/fusion/Expr.h"

namespace gradc::plan {

/// A tensor in memory.
struct Stored {
  Expr load;
  Shape shape;
};

struct WholeKernel {
  KernelKind kind;
  Shape parallel, reduced;
  llvm::SmallVector<Stored> reads, writes;
  /// The values of each pass over the kernel's loops that its op evaluates where it needs them.
  llvm::SmallVector<llvm::SmallVector<Expr>> formulas;
  /// Creates the op of WholeOps.td.
  std::function<void(mlir::ImplicitLocOpBuilder &, mlir::ValueRange reads, mlir::ValueRange writes)>
      create;
  mlir::LocationAttr origin;
};

} // namespace gradc::plan
