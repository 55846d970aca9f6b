// Which values go through memory, and which are computed again wherever they are used.
#pragma once

#include "dialects/graph/TargetFacts.h"
#include "passes/plan/fusion/Expr.h"

namespace gradc::plan {

class StoragePolicy {
public:
  /// Looks ahead, so that a value which has to be stored for one user is stored for all of them.
  StoragePolicy(graph::EntryOp entry, const graph::TargetFacts &facts);

  /// `expr` is how `value` would be computed.
  bool stores(mlir::Value value, const Expr &expr) const;

private:
  llvm::DenseSet<mlir::Value> needMemory, feedProducts, feedTiles, feedRowWrites;
  graph::TargetFacts facts;
};

} // namespace gradc::plan
