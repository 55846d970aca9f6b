// Finds the rows of each value that can reach an entry's writes and checks. It changes no IR.
#pragma once

#include "passes/graph/rows/RowSets.h"

namespace gradc::graph {

class Demand {
public:
  Demand(EntryOp entry, const EarlyValues &early, RowSets &sets);

  /// Null where all are needed.
  const RowSet *rowsOf(mlir::Value value) const { return needs.lookup(value).rows; }
  /// Null for a value whose rows are not followed.
  const Placement *placementOf(mlir::Value value) const;
  /// Whether an op is to compute only some rows. Any other reads zeros for those that are left out,
  /// and then only moves them or masks them.
  bool isPacked(mlir::Operation *op) const { return packed.contains(op); }
  const RowSet *keysOf(AttentionOp op) const { return keys.lookup(op); }
  /// The op for whose sake all rows of a value are needed.
  mlir::Operation *causeOf(mlir::Value value) const { return needs.lookup(value).cause; }

private:
  struct Need {
    const RowSet *rows = nullptr;
    mlir::Operation *cause = nullptr;
  };

  void visit(mlir::Operation *op);
  bool visitRowByRow(mlir::Operation *op);
  bool visitAttention(AttentionOp op);
  bool visitSelection(mlir::Operation *op);
  /// What is left of `rows` for an operand that a known mask discards in places.
  const RowSet *unmasked(mlir::OpOperand &use, const Placement &placement, const RowSet *rows);
  void need(mlir::Value value, const std::optional<Placement> &placement, Need need);

  RowSets &sets;
  llvm::DenseMap<mlir::Value, Placement> placements;
  llvm::DenseMap<mlir::Value, Need> needs;
  llvm::DenseSet<mlir::Operation *> packed;
  llvm::DenseMap<mlir::Operation *, const RowSet *> keys;
};

} // namespace gradc::graph
