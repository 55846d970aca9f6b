#pragma once

#include "runtime/cuda/Context.h"

namespace gradc::rt::cuda {

/// Brings inputs to the device while the previous step still runs: through pinned memory, on a
/// stream of their own, to a place that no kernel reads. The context must be current for each call.
class Uploads {
public:
  Uploads(Context &context, Handle mainStream) : context(context), mainStream(mainStream) {}

  /// `to` and `landing` are on the device. The caller's memory is its own again when this returns.
  void start(void *to, void *landing, const void *from, size_t bytes, size_t capacity);
  /// Says that the main stream has got past all that was started.
  void markArrived() { ++round; }

private:
  struct Pinned {
    std::shared_ptr<void> memory;
    uint64_t usedInRound = 0;
  };

  Context &context;
  Handle mainStream;
  /// By where they go.
  std::map<void *, Pinned> pinned;
  std::shared_ptr<void> stream, landed;
  uint64_t round = 1;
};

} // namespace gradc::rt::cuda
