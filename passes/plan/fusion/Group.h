// A group is the statements that become one kernel, over loops that they share.
#pragma once

#include "dialects/graph/TargetFacts.h"
#include "passes/plan/fusion/Expr.h"

namespace gradc::plan {

using graph::TargetFacts;

/// Writes `value` to buffer[place + extraOffset] at each point of the loops.
struct Statement {
  enum class Kind : uint8_t {
    Assign,
    Reduce,     ///< Combines the values along the reduced loops, and writes once.
    Scan,       ///< Writes what has been combined so far.
    Accumulate, ///< Combines with what the buffer holds.
    Sort        ///< Writes the indices that sort the values, which are a load.
  };
  Kind kind = Kind::Assign;
  Buffer *buffer = nullptr;
  Affine place;
  Expr value;
  Expr extraOffset;
  /// If set, a bool that says where a write with an extra offset happens.
  Expr guard;
  graph::Combiner combiner = graph::Combiner::Sum;
  bool descending = false;
  /// Runs once for each parallel point, outside the reduced loops.
  bool perRow = false;
  /// Must come after the earlier writers of the buffer, because it covers what they wrote.
  bool overwrites = false;
  mlir::LocationAttr origin;

  void forEachNode(llvm::function_ref<void(const ExprNode &)> visit) const;
  /// Whether `node` reads exactly what this writes at the same point.
  bool feeds(const ExprNode &node) const;
};

struct Group {
  Shape extents;
  llvm::SmallVector<bool> reduced;
  std::vector<Statement> statements;
  /// The first statement sums the product of two loads, and the rest are its epilogue.
  bool contraction = false;

  Axes loops(bool areReduced) const;
  bool reduces() const { return llvm::is_contained(reduced, true); }
  bool isSequential() const;
  KernelKind kind() const;

  /// The statement before `user` whose result `node` reads, or -1.
  int64_t producerOf(const ExprNode &node, int64_t user) const;
  /// For each statement, how many reductions have to finish, one after another, before it can run.
  Axes phases() const;
  llvm::SmallVector<Affine> places() const;
  /// Whether the innermost loop in memory is a reduced one.
  bool reducesAlongRows() const;

  /// Moves to new loops. `strides` maps the strides of a place.
  void relabel(Shape newExtents, llvm::SmallVector<bool> newReduced,
               llvm::function_ref<Shape(ShapeRef)> strides);
  /// Orders the loops as memory is, with the reduced ones last, and joins those that can be one.
  void simplifyLoops();
  /// Drops the statements whose results nobody needs, and marks the buffers that the rest read.
  void keepLiveStatements();
};

/// `host` with the statement of `guest` added, where that is legal and pays. `guest` may depend on
/// `host` in any way, and nothing else that it depends on may run after `host`.
std::optional<Group> merge(const Group &host, const Group &guest, const TargetFacts &facts);

} // namespace gradc::plan
