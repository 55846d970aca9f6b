// Exact facts of the values of floating-point tensors.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

bool isCopyOf(const StoredTensor &a, const StoredTensor &b);
bool isTransposeOf(const StoredTensor &a, const StoredTensor &b);
bool isZero(const StoredTensor &data, int64_t first, int64_t count);
/// The row of a matrix that is all zeros, if there is exactly one.
std::optional<int64_t> onlyZeroRow(const StoredTensor &table);
/// Or a number at the end of its type's range, which masks have in its place.
bool holdsInfinity(const StoredTensor &data);

/// Whether a tensor has more equal elements than chance explains, as one does that an exporter
/// folded from an Expand or a Gather.
bool hasCopies(const StoredTensor &data);

/// The first slice along an axis, if all the others equal it.
std::optional<StoredTensor> onlySlice(const StoredTensor &data, size_t axis);

/// A tensor as `op(source, operand)`, where the source holds each element once.
struct Repetition {
  llvm::StringRef op;
  StoredTensor source, operand;
};

/// An Expand where whole axes repeat, and otherwise a Gather from the distinct values. If all
/// elements are equal, it is only axis 0 that is taken to repeat. In half precision, equal values
/// say too little for a Gather.
std::optional<Repetition> findRepetition(const StoredTensor &data);

} // namespace gradc::importer
