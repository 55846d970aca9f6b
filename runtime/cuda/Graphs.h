#pragma once

#include "runtime/cuda/Context.h"

#include <functional>
#include <vector>

namespace gradc::rt::cuda {

/// The calls of gradc_abi_device at which the host has something to do.
enum class Pause : uint8_t { None, Report, Confirm };

/// Replays work that is queued again and again as CUDA graphs, each of which takes one launch.
class Graphs {
public:
  /// Neither function throws.
  struct Work {
    /// Queues it all, and returns whether that succeeded. It may be called twice.
    std::function<bool()> enqueue;
    /// Returns whether the rest is to run.
    std::function<bool(Pause)> pause;
  };

  Graphs(Context &context, Handle stream) : context(context), stream(stream) {}

  /// Equal keys must agree on the work. The context must be current.
  void run(const std::vector<Address> &key, const Work &work);

  /// While it is, the work hands its pauses to `cut`.
  bool isRecording() const { return recording != nullptr; }
  void cut(Pause pause);

private:
  struct Piece {
    std::shared_ptr<void> graph;
    Pause then;
  };

  struct Known {
    /// The times of its latest runs, the last first, or 0.
    std::array<uint64_t, 4> runs{};
    std::vector<Piece> pieces;
  };

  Known &lookUp(const std::vector<Address> &key);
  bool makeRoomFor(const Known &newcomer);
  /// Empty if that failed.
  std::vector<Piece> record(const Work &work);
  void beginPiece();
  void endPiece(Pause then);

  Context &context;
  Handle stream;
  std::map<std::vector<Address>, Known> known;
  uint64_t clock = 0;
  std::vector<Piece> *recording = nullptr;
  bool capturing = false;
};

} // namespace gradc::rt::cuda
