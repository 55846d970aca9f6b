// Reading an object's descriptor.
#pragma once

#include "support/Elements.h"
#include "support/Optimizers.h"

#include <gradc/abi.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace gradc::rt {

enum class Entry : uint8_t {
  Infer,
  Evaluate,
  EvaluateLoss,
  Train,
  Partial,
  GradientNorm,
  Optimize,
  OptimizeStateless,
  Step,
  StepStateless,
  TrainFeatures,
  EvaluateFeatures,
};

using Tensors = std::span<const gradc_abi_tensor *const>;

inline gradc_type typeOf(const gradc_abi_tensor &tensor) {
  return static_cast<gradc_type>((tensor.type_code * 256) + tensor.type_bits);
}
inline gradc_type momentTypeOf(const gradc_abi_tensor &tensor) {
  return typeOf(tensor) == GRADC_FLOAT64 ? GRADC_FLOAT64 : GRADC_FLOAT32;
}
inline Shape maxShape(const gradc_abi_tensor &tensor) {
  return {tensor.max_shape, static_cast<size_t>(tensor.rank)};
}
inline size_t maxBytes(const gradc_abi_tensor &tensor) {
  return elementCount(maxShape(tensor)) * elementBytes(typeOf(tensor));
}
inline bool hasFlag(const gradc_abi_tensor &tensor, int64_t flags) {
  return (tensor.flags & flags) != 0;
}
inline bool hasGradient(const gradc_abi_tensor &tensor) {
  return hasFlag(tensor, GRADC_ABI_HAS_GRADIENT);
}
/// Whether an extent of an output depends on data.
inline bool hasComputedShape(const gradc_abi_tensor &tensor) {
  return std::ranges::count(std::span(tensor.dimensions, tensor.rank), GRADC_ABI_AXIS_COMPUTED) !=
         0;
}
inline bool isFrozen(const gradc_abi_tensor &parameter) {
  return !hasFlag(parameter, GRADC_ABI_HAS_GRADIENT | GRADC_ABI_STATISTIC);
}
inline bool isMapped(const gradc_abi_tensor &parameter) {
  return hasFlag(parameter, GRADC_ABI_MAPPED);
}
/// Null if it is not known.
inline const char *authorOf(const gradc_abi_tensor &tensor) {
  return std::cmp_greater(tensor.size, offsetof(gradc_abi_tensor, author)) ? tensor.author
                                                                           : nullptr;
}

/// What is known of an entry's partitions. Ranges leave out their end.
class Partitions {
public:
  explicit Partitions(const gradc_abi_entry &entry) : entry(entry) {}

  gradc_abi_partition_facts facts(int64_t partition) const;
  bool any(int64_t begin, int64_t end, int64_t flags) const;
  /// How many come before the yield point.
  int64_t yield() const;
  /// Whether a state that has run this many stays valid while the parameters train.
  bool isReusable(int64_t end) const {
    return end < yield() && !any(0, end, GRADC_ABI_READS_STATE);
  }
  size_t savedBytes(int64_t end) const { return facts(end - 1).saved_bytes; }

private:
  const gradc_abi_entry &entry;
};

/// A descriptor that this runtime understands.
class Program {
public:
  explicit Program(const gradc_program *descriptor);

  const gradc_program *operator->() const { return descriptor; }

  Tensors tensors(gradc_kind kind) const;
  Tensors inputs() const { return tensors(GRADC_INPUT); }
  Tensors outputs() const { return tensors(GRADC_OUTPUT); }
  Tensors parameters() const { return tensors(GRADC_PARAMETER); }
  /// Makes find() a binary search for the parameters of a descriptor that does not sort them.
  void sortNames();
  std::optional<size_t> find(gradc_kind kind, std::string_view name) const;
  size_t indexOf(gradc_kind kind, std::string_view name) const;

  /// Null if the program was compiled without it.
  const gradc_abi_entry *find(Entry entry) const { return entries[static_cast<size_t>(entry)]; }
  /// Fails with the flag that would have added it.
  const gradc_abi_entry &require(Entry entry) const;

  std::span<const gradc_abi_host_call *const> hostCalls() const;
  /// Null for a program that runs on the CPU.
  const gradc_abi_device_code *deviceCode() const;
  size_t lossPartCount() const;
  size_t computedCount() const;
  /// Null if there are none in this phase.
  const gradc_abi_tensor *features(gradc_phase phase) const;
  /// Null unless it was compiled with a memory budget.
  const gradc_abi_budget *budget() const;
  std::string_view optimizerName() const;
  /// How many moments each trainable parameter has.
  size_t momentCount() const;

  /// Fails with the message that a partition's status stands for.
  [[noreturn]] void failCheck(gradc_status status, int64_t code,
                              std::optional<int64_t> witness) const;

private:
  /// Null if neither the descriptor nor sortNames() has made the table.
  const int64_t *parametersByName() const;

  const gradc_program *descriptor;
  std::vector<int64_t> sortedParameters;
  std::array<const gradc_abi_entry *, static_cast<size_t>(Entry::EvaluateFeatures) + 1> entries{};
};

std::string_view kindName(gradc_kind kind);

} // namespace gradc::rt
