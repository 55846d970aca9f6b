// Which values go through memory, and which are computed again wherever they are used.
#pragma once

#include "passes/plan/fusion/Expr.h"

namespace gradc::plan {

class StoragePolicy {
public:
  /// Looks ahead, so that a value which has to be stored for one user is stored for all of them.
  StoragePolicy(graph::EntryOp entry, bool forDevice);

  /// `expr` is how `value` would be computed.
  bool stores(mlir::Value value, const Expr &expr) const;

private:
  llvm::DenseSet<mlir::Value> needMemory, feedProducts, feedTiles, feedRowWrites;
  bool forDevice;
};

} // namespace gradc::plan
