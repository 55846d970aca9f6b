// The gradient of an embedding table, as the rows that were touched and their sums.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::plan {

struct RowSums {
  /// [C] distinct row numbers in rising order, and then -1 for each place that is unused.
  graph::Tensor rows;
  /// [C, D], in the order of the lookups within each row.
  graph::Tensor sums;

  /// Of gradients of one table. C is the smaller of its rows and their lookups.
  static RowSums of(graph::Builder &b, llvm::ArrayRef<graph::EmbeddingGradOp> gradients);

  /// The whole gradient. It is a gather through one integer for each row, so whatever uses it
  /// needs no zeroed table.
  graph::Tensor dense(const graph::Dim &tableRows) const;
  /// These rows of a table.
  graph::Tensor rowsOf(graph::Tensor table) const;
};

} // namespace gradc::plan
