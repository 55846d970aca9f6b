// The stretch of positions that one sample's packed queries or keys cover.
#pragma once

#include "passes/plan/Tiles.h"

namespace gradc::plan {

/// Binds a dimension to one element of a table, within a tile.
graph::Dim bindElement(graph::Tensor table, graph::ShapeRef at, llvm::StringRef name, int64_t least,
                       int64_t most);

/// The same for a count of places from 1 to `extent`, which is a multiple of `step` unless it
/// reaches the end. Kernels need no masks where that shows in the dimension.
graph::Dim bindCount(graph::Tensor table, graph::ShapeRef at, llvm::StringRef name,
                     const graph::Dim &extent, int64_t step);

/// From a sample's first row to its last. Positions in between that have no row are zeros.
struct Span {
  /// The [1, heads, length, width] part of a packed tensor.
  graph::Tensor of(graph::Tensor packed, const graph::Dim &head, const graph::Dim &heads) const;
  /// Puts the rows of a [1, length, heads, width] part back into a whole of that order.
  Piece pieceOf(graph::Tensor part, graph::ShapeRef whole, const graph::Dim &head) const;

  graph::Dim first, length;
  /// Where its rows are among all.
  graph::Dim firstRow, rowCount;
  /// The row of each of its positions or -1, and the position of each of its rows.
  graph::Tensor rows, positions;
};

/// The spans of all samples, for one of the two pairs of tensors that place packed attention's
/// rows. They start at a multiple of `step`, and are never empty.
class Spans {
public:
  Spans(graph::Tensor places, graph::Tensor rows, int64_t step);

  Span bind(const graph::Dim &sample, llvm::StringRef name) const;

  graph::Tensor places, rows;
  int64_t step;
  /// For each sample.
  graph::Tensor firsts, lengths, firstRows, rowCounts;
};

} // namespace gradc::plan
