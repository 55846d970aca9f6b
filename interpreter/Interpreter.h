// Runs graph IR slowly and plainly, as the oracle for passes, gradients and kernels.
#pragma once

#include "dialects/graph/Ops.h"
#include "interpreter/Array.h"

#include <functional>
#include <map>

namespace gradc::interpreter {

using Dimensions = std::map<std::string, int64_t>;
using SlotName = std::pair<graph::Slot, std::string>;
using Slots = std::map<SlotName, Array>;

enum class Precision : uint8_t {
  /// Each op computes in float64 and rounds its result to its type.
  AsTyped,
  /// Nothing is ever rounded to a narrower float.
  Float64
};

struct Call {
  Dimensions dimensions;
  /// Whatever the entry reads. Settings are scalars.
  Slots slots;
  Precision precision = Precision::AsTyped;
  /// If set, sees each result of each op that runs, and may change it.
  std::function<void(mlir::Value, Array &)> observe;
};

/// A graph.check or graph.require that does not hold.
class CheckFailure : public Error {
public:
  using Error::Error;
};

/// Runs all partitions of an entry and returns what they write. Throws gradc::Error for a slot or
/// dimension that is missing or does not fit.
Slots run(graph::EntryOp entry, const Call &call);

/// The dimensions of a call, with those that the entry computes outside its regions.
Dimensions dimensionsAfter(graph::EntryOp entry, const Call &call);

int64_t evaluate(const graph::Dim &dim, const Dimensions &dimensions);
/// The extents of a tensor type in a call.
Extents extentsOf(mlir::Type tensor, const Dimensions &dimensions);

/// The value of a tensor that depends on no slot, named dimension or region, if the tensors that
/// lead to it have at most `maxElements` together. Null otherwise.
mlir::DenseElementsAttr evaluateConstant(mlir::Value tensor, int64_t maxElements = 1 << 22);

} // namespace gradc::interpreter
