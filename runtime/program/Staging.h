#pragma once

#include "runtime/api/Arguments.h"
#include "runtime/trainer/State.h"

namespace gradc::rt {

/// Moves the caller's tensors into and out of a device's arena. Kernels then see the same aligned
/// addresses on every call, so a recorded partition can be replayed. On the CPU it does nothing.
class Staging {
public:
  Staging(State &state, Arguments &arguments);

  /// Each follows the binding of those tensors, and points their tables at the arena.
  void stageForward();
  void stageBackward();

  void deliverOutputs() const { deliver(outputs); }
  void deliverInputGradients() const { deliver(inputGradients); }

private:
  struct Delivery {
    void *to;
    const void *from;
    size_t bytes;
  };

  size_t bytesOf(gradc_kind kind, size_t index) const;
  void copyIn(gradc_kind kind, std::span<void *> table, const MemoryPlan::Table &places,
              bool fromHost);
  void redirect(gradc_kind kind, std::span<void *> table, const MemoryPlan::Table &places,
                std::vector<Delivery> &deliveries);
  void deliver(std::span<const Delivery> deliveries) const;
  /// Returns whether the call has any.
  bool awaitDeviceTensors();

  State &state;
  Arguments &arguments;
  std::vector<Delivery> outputs;
  std::vector<Delivery> inputGradients;
};

} // namespace gradc::rt
