// Both of PyTorch's exporters write an EmbeddingBag as a loop over its bags.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

/// Bag i has the rows from offsets[i] to below offsets[i + 1].
struct BagLoop {
  enum class Mode : uint8_t { Sum, Mean, Max };
  Mode mode = Mode::Sum;
  ValueId offsets = noValue;
  /// The rows are looked up before the loop, or else in it: in `table` at `indices`.
  ValueId rows = noValue, table = noValue, indices = noValue;
  /// One for each row.
  ValueId weights = noValue;
  /// Rows whose index is this do not count.
  ValueId padding = noValue;
  /// Of the loop's results, the one that collects the bags.
  size_t result = 0;
};

std::optional<BagLoop> asBagLoop(const Model &model, const NodeRecord &loop);

/// Sets `isOfBags` on what such loops hold, and on the sequence that collects their results.
void markBagLoops(Model &model);

} // namespace gradc::importer
