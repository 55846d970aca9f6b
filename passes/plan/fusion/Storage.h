// Turns expressions into statements that store them.
#pragma once

#include "passes/plan/fusion/Schedule.h"

#include <deque>

namespace gradc::plan {

/// One part of a simultaneous assignment.
struct Assignment {
  Expr target; ///< A load.
  Expr value;
  Shape shape;
  mlir::LocationAttr origin;
};

/// A write to some rows of a table.
struct RowWrite {
  Statement statement;
  /// Reads those rows.
  Expr written;
  Shape shape;
};

/// Owns the buffers of one entry, and adds statements to the current schedule.
class Storage {
public:
  explicit Storage(const TargetFacts &facts) : facts(facts) {}

  const TargetFacts facts;
  Schedule *schedule = nullptr;
  /// What new statements get.
  mlir::LocationAttr origin;
  Timing timing = Timing::Usual;
  /// The values that are to be made where a concatenation needs them, and those concatenations.
  llvm::DenseMap<mlir::Value, Expr> within;

  Buffer *add(Buffer buffer) { return &buffers.emplace_back(std::move(buffer)); }
  /// A load of a new dense temporary. Its axes lie in `order`, or row-major without one.
  Expr allocate(ShapeRef shape, mlir::Type element, AxesRef order = {});

  /// The same for a value, unless it has a place `within` something else.
  Expr allocate(mlir::Value value, AxesRef order);

  /// Runs one statement over `extents`.
  void run(Statement statement, ShapeRef extents, AxesRef reducedLoops = {},
           bool contraction = false);
  void run(WholeKernel kernel);
  /// `target` is a load, which says where the value goes.
  void assign(const Expr &target, const Expr &value, ShapeRef shape, bool overwrites = false);
  /// Every value sees the targets as they were before.
  void assignAll(llvm::MutableArrayRef<Assignment> assignments);

  /// The same for rows, which go without temporaries: a table may have very many.
  void assignRows(std::vector<RowWrite> writes);

  /// A load of the same values, in the layout that is cheapest to write. Axes that the values do
  /// not depend on take no memory.
  Expr realize(const Expr &value, ShapeRef shape);
  /// A load of a new row-major copy.
  Expr copy(const Expr &value, ShapeRef shape);
  /// The same, unless the value lies that way already.
  Expr rowMajor(const Expr &value, ShapeRef shape);

private:
  std::deque<Buffer> buffers;
};

/// The order of axes that suits the memory that `value` reads.
Axes layoutFor(const Expr &value, ShapeRef shape);

} // namespace gradc::plan
