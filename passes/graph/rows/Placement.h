// Where the rows of a batch, such as its tokens, lie in each tensor.
#pragma once

#include "passes/graph/rows/EarlyValues.h"

namespace gradc::graph {

/// Rows are numbered in row-major order of a domain such as [samples, positions].
struct Placement {
  /// Index i along `axis` has the coordinate `i / inner % extent`.
  struct Coordinate {
    int64_t axis;
    Dim inner = 1;
    bool operator==(const Coordinate &) const = default;
  };

  /// Each of these axes is one coordinate, unless its extent is 1.
  static Placement along(ShapeRef shape, AxesRef axes);

  bool carries(int64_t axis) const;
  /// The shape of one row. It keeps the tensor's rank, so an op on rows keeps its axes.
  Shape rowShape(ShapeRef shape) const;
  /// The shape with 1 for each axis that has no coordinate.
  Shape compact(ShapeRef shape) const;
  /// As [all rows, the row's shape], and back.
  Tensor toRows(Tensor x) const;
  Tensor fromRows(Tensor rows, ShapeRef shape) const;

  bool operator==(const Placement &) const = default;

  Shape domain;
  llvm::SmallVector<Coordinate, 2> coordinates;
};

/// Of attention's query, key, value or result.
inline Placement tokensIn(mlir::Value tensor) { return Placement::along(shapeOf(tensor), {0, 2}); }

/// What axisInOperand gives for an operand that is the same all along the axis, and for an op that
/// does not treat each place of it alone.
constexpr int64_t sharedAlong = -1, mixedAlong = -2;
/// The axis of an operand that runs along an axis of the op's first result.
int64_t axisInOperand(mlir::Operation *op, unsigned operand, int64_t axis);

/// For each operand, where it has the rows, or nothing if all rows share it.
using OperandPlacements = llvm::SmallVector<std::optional<Placement>, 3>;
/// Nothing unless the op computes each row of its first result from the same row of its operands,
/// and its other results are unused.
std::optional<OperandPlacements> operandPlacements(mlir::Operation *op, const Placement &result);

/// Spreads the rows of attention and of linear layers to all that is computed row by row with them.
/// Light values and broadcasts along a coordinate get none, since they are made for each user.
llvm::DenseMap<mlir::Value, Placement> findPlacements(EntryOp entry, const EarlyValues &early);

} // namespace gradc::graph
