#pragma once

#include <llvm/ADT/StringRef.h>

namespace gradc::graph {

/// What an input or an output is for.
enum class Purpose : uint8_t {
  Data,
  Tokens,
  DecoderTokens,
  /// It is 1 at the tokens, and 0 at their padding.
  Mask,
  DecoderMask,
  OtherMask,
  Positions,
  /// Integers that may be tokens.
  Indices,
  Labels,
  Target,
  /// It tells a merged decoder whether to read its cache.
  CacheSwitch,
  Logits,
  /// How many of the frames of each sample are not padding.
  Lengths
};

constexpr llvm::StringLiteral purposeNames[] = {
    "data",         "tokens",    "decoder-tokens", "mask",   "decoder-mask",
    "other-mask",   "positions", "indices",        "labels", "target",
    "cache-switch", "logits",    "lengths"};

} // namespace gradc::graph
