// Which keys each query of an attention can give any weight, as far as its known masks tell.
#pragma once

#include "passes/graph/rows/EarlyValues.h"

namespace gradc::graph {

class Visibility {
public:
  /// Nothing if the op has no such mask.
  static std::optional<Visibility> of(AttentionOp op, EarlyValues &early);

  /// Whether all the queries of a sample see the same keys.
  bool isSameForAllQueries() const { return !byQuery; }
  Dim sampleCount() const { return shapeOf(AttentionOp(op).getBias())[0]; }

  // These take and give a bool for each position, sample after sample, and build in the prologue.
  /// The keys that any of these queries sees. A query that is masked throughout sees them all.
  Tensor seenBy(Tensor queries);
  /// The keys that the mask leaves open to some query.
  Tensor open();

  /// Whether both come from the same masks in the same way.
  bool operator==(const Visibility &other) const { return recipe == other.recipe; }

private:
  Visibility(AttentionOp op, EarlyValues &early) : op(op), early(&early) {}

  /// Adds to the recipe. Returns false if the rest of the tensor may be a mask too.
  bool describe(mlir::Value tensor, int depth);
  /// The terms of a sum that are known. The others are taken to be as moderate as scores are.
  Tensor knownPart(mlir::Value tensor, int depth);
  /// What the masks add to the scores, with 1 for the heads or the queries if it is the same for
  /// all.
  Tensor added();

  AttentionOp op;
  EarlyValues *early;
  llvm::SmallVector<const void *> recipe;
  bool byHead = false, byQuery = false, byKey = false;
  Tensor built;
};

} // namespace gradc::graph
