// An exporter that folds an Expand or a Gather of a parameter repeats its elements, and the copies
// would drift apart in training.
#pragma once

#include "compiler/import/Model.h"

namespace gradc::importer {

/// Whether a floating-point tensor has more equal elements than chance explains.
bool hasCopies(const StoredTensor &data);
bool isTransposeOf(const StoredTensor &a, const StoredTensor &b);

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
