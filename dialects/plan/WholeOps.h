// What the passes that make the ops of WholeOps.td agree on with the generators.
#pragma once

#include <cstdint>

namespace gradc::plan {

/// The queries and the keys of one element of plan.mask_blocks.
constexpr int64_t maskBlock = 64;

enum class BlockState : uint8_t {
  /// No query sees any of these keys, and each sees some other key.
  Hidden,
  /// The mask changes no score.
  Plain,
  Mixed
};

/// Masks are -1e9 or lower, and no score makes up for that. Milder ones, such as -1e4, it might.
constexpr double hidingBias = -5e8;

/// The rows that one thread of plan.add_segments adds up.
constexpr int64_t segmentChunk = 16;

/// A sort with `chunks` goes by digits that have this many values.
constexpr int64_t sortRadix = 256;

} // namespace gradc::plan
