// Decides the kernels of one graph entry. It changes no IR.
#pragma once

#include "passes/plan/fusion/LibraryProduct.h"
#include "passes/plan/fusion/StoragePolicy.h"

namespace gradc::plan {

/// Each value is an expression until something needs it in memory. Views only change the places
/// that it reads, and elementwise ops only wrap it, so both cost nothing by themselves.
class EntryScheduler {
public:
  /// Throws gradc::Error for an op that should have been decomposed, or that the target does not
  /// take.
  explicit EntryScheduler(graph::EntryOp entry);

  struct Partition {
    Schedule schedule;
    /// Null for the last.
    graph::CutOp end;
  };
  const std::deque<Partition> &partitions() const { return schedules; }

private:
  void visit(mlir::Operation *op);
  Expr elementwise(mlir::Operation *op);
  Expr view(mlir::Operation *op);
  Expr dequantized(DequantizeOp op);
  Expr slot(graph::Slot slot, mlir::StringAttr name, mlir::Type type);
  void define(mlir::Value value, Expr expr);
  llvm::SmallVector<Expr> exprsOf(mlir::ValueRange values) const;
  void compute(mlir::Operation *op);
  Expr realized(mlir::Value value);
  void adoptPaddedCopy(graph::PadOp op);
  void writeRows(graph::WriteRowsOp op);
  void finishPartition();

  void schedule(MultiplyOp op);
  /// The sum that `value` is only a term of, if it can be added to that where it lies.
  std::optional<Destination> destinationOf(mlir::Value value);
  /// Where a concatenation takes `value` unchanged, if one does. `element` is the type that it was
  /// made in.
  Expr placeInConcat(mlir::Value value, mlir::Type element);
  /// Lets an op that can write anywhere make its results in such places.
  void reservePlaces(mlir::Operation *op);
  /// An expression that is 0 where the pieces of a sum replace what it holds.
  static Dim earlierTiles(graph::TilesOp op);

  void schedule(graph::HostOp op);
  void schedule(graph::BindOp op);
  void schedule(graph::IfOp op);
  void schedule(graph::LoopOp op);
  void schedule(graph::TilesOp op);
  /// `adjust` may change each yielded value on its way to its target.
  void scheduleBody(mlir::Region &region, Schedule &body, llvm::ArrayRef<Expr> targets,
                    llvm::function_ref<void(size_t, Assignment &)> adjust = {});
  Expr allocateResult(mlir::Value value);
  /// The slot that a result is written to, if its pieces can go straight there. Otherwise null.
  Expr slotForPieces(graph::TilesOp op, mlir::OpResult result);
  void write(graph::WriteOp op);
  void saveAcross(graph::CutOp cut);

  Storage storage;
  std::deque<Partition> schedules;
  llvm::DenseMap<mlir::Value, Expr> exprs;
  StoragePolicy policy;
  llvm::DenseMap<std::pair<unsigned, mlir::StringAttr>, Buffer *> slots;
  llvm::DenseMap<mlir::StringAttr, Axes> storageOrders;
  /// The writes of the current partition, which all take effect at its end.
  std::vector<Assignment> writes;
  std::vector<RowWrite> rowWrites;
  /// The values that a product has already added to the sum or the slot that they are for.
  llvm::DenseSet<mlir::Value> delivered;
  /// The last op of the entry after which its call may end, or null.
  mlir::Operation *lastFallible = nullptr;
  /// Whether the caller may take its inputs and outputs away before the entry has ended.
  bool pauses;
};

} // namespace gradc::plan
