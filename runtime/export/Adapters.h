// Adds low-rank adapters to their weights as those are written.
#pragma once

#include "runtime/platform/Files.h"
#include "runtime/trainer/State.h"

namespace gradc::rt {

/// One entry of an export template: W += scale · B·A, or its transpose.
struct Adapter {
  Adapter(const Source &source, std::string_view encoded);

  std::string_view weight, down, up;
  double scale = 1;
  /// Whether W is [inputs, outputs], and not the reverse.
  bool inputsFirst = false;
};

/// Fails unless the state has A and B, in shapes that fit `weight`.
void requireFit(const State &state, const Source &source, const Adapter &adapter,
                const StoredTensor &weight);

/// Writes elements of `type`. Holds no more than A, B and a piece of the weight at a time.
void writeMerged(const State &state, const Adapter &adapter, const StoredTensor &weight,
                 gradc_type type, Sink &sink);

} // namespace gradc::rt
