// Extents that an op binds during a call, and the lists of rows that have them.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

/// A computed dimension from `least` to `most` that has the value of a scalar i64. `name` must not
/// be that of another in scope.
Dim bindExtent(Tensor value, llvm::StringRef name, int64_t least, int64_t most);

/// The same for the number of an iteration below `count`, which depends on no data. Its graph.bind
/// has the mark.
Dim bindIndex(Tensor value, llvm::StringRef name, int64_t count);
constexpr llvm::StringLiteral indexMark = "is_index";

/// A check with this attribute keeps later ops within their tensors, so none may run before it.
constexpr llvm::StringLiteral guardMark = "guards";
/// Fails the call here if an expression over computed dimensions is negative.
void guard(Builder &b, const Dim &nonNegative, const llvm::Twine &message);

/// Visits the computed dimensions that an op's own types and attributes name. No value links an op
/// to the graph.bind of one, so whatever removes or reorders ops has to ask.
void forEachComputed(mlir::Operation *op, llvm::function_ref<void(const DimAtom &)> visit);
/// Whether that would visit any.
bool namesComputed(mlir::Operation *op);

/// Throws gradc::Error where a computed dimension is named outside the scope of its graph.bind.
void checkBindings(EntryOp entry);

/// Some of the places along one axis, in rising order. Both tensors are i64 vectors.
struct RowList {
  /// The place of each row, and the row of each place or -1.
  Tensor places, rows;

  Dim count() const { return places.extent(0); }
};

/// The places where a vector of bools holds, which is at no more than `most`.
RowList listRows(Tensor mask, llvm::StringRef name, int64_t most = INT64_MAX);

/// See graph.move_rows.
Tensor moveRows(Tensor x, Tensor sources, Tensor targets);

} // namespace gradc::graph
