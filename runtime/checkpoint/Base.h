// Which frozen weights are still the initial ones, so that a partial checkpoint can leave them out.
#pragma once

#include "runtime/trainer/StoredTensor.h"

namespace gradc::rt {

/// Of the values in ONNX's layout, as they are in `type`.
uint64_t digestOf(const StoredTensor &tensor, gradc_type type);

/// What is known of one parameter's value. Nothing is hashed until a partial checkpoint asks.
class BaseWeight {
public:
  explicit BaseWeight(const gradc_abi_tensor &parameter);

  /// Call this before the value changes.
  void beforeWrite(const StoredTensor &value, bool looksInitial);
  /// Of the new value, where that is known already, and otherwise 0.
  void setDigest(uint64_t digest) { current = digest; }
  /// What the compiler saw, or 0.
  uint64_t initialDigest() const { return standsIn ? 0 : initial; }
  uint64_t digest(const StoredTensor &value) const;
  bool isInitial(const StoredTensor &value) const;

private:
  bool frozen;
  /// 0 where the object does not say. Then a first value that looks initial stands in.
  uint64_t initial;
  bool standsIn = false;
  mutable uint64_t current = 0; ///< 0 until it is needed.
};

} // namespace gradc::rt
