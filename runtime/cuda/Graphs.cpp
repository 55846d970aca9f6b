#include "runtime/cuda/Graphs.h"

#include <algorithm>
#include <utility>

namespace gradc::rt::cuda {
namespace {

/// A graph takes memory on the device. A key that is only counted takes some kilobytes of the
/// host's.
constexpr size_t mostRecordings = 256, mostKeys = 2048;

} // namespace

Graphs::Known &Graphs::lookUp(const std::vector<Address> &key) {
  if (known.size() == mostKeys && !known.contains(key))
    known.erase(
        std::ranges::min_element(known, {}, [](const auto &item) { return item.second.runs[0]; }));
  Known &found = known[key];
  std::shift_right(found.runs.begin(), found.runs.end(), 1);
  found.runs[0] = ++clock;
  return found;
}

/// Recording costs several direct runs. So with more lengths than room, one gives way only to
/// another that has run again and again since.
bool Graphs::makeRoomFor(const Known &newcomer) {
  size_t recordings = 0;
  Known *stalest = nullptr;
  for (auto &[key, other] : known) {
    if (other.pieces.empty())
      continue;
    ++recordings;
    if (stalest == nullptr || other.runs[0] < stalest->runs[0])
      stalest = &other;
  }
  if (recordings < mostRecordings)
    return true;
  if (newcomer.runs.back() < stalest->runs[0])
    return false;
  *stalest = {};
  return true;
}

void Graphs::run(const std::vector<Address> &key, const Work &work) {
  // The first run is direct: it lets the libraries load their kernels, and many keys never come
  // again.
  Known &own = lookUp(key);
  if (own.pieces.empty() && own.runs[1] != 0 && makeRoomFor(own))
    own.pieces = record(work);
  if (own.pieces.empty() && !work.enqueue())
    known.erase(key);
  else
    for (const Piece &piece : own.pieces) {
      GRADC_CUDA(cuGraphLaunch, piece.graph.get(), stream);
      if (!work.pause(piece.then))
        break;
    }
}

/// Another thread spoils a capture if it waits for the whole device. Nothing has run by then, and
/// any other failure comes again in the direct run.
std::vector<Graphs::Piece> Graphs::record(const Work &work) {
  std::vector<Piece> pieces;
  recording = &pieces;
  try {
    beginPiece();
    if (!work.enqueue())
      fail(GRADC_DEVICE_ERROR, "the work could not be captured");
    endPiece(Pause::None);
  } catch (const Failure &) {
    // The stream would otherwise stay in capture mode.
    Handle graph = nullptr;
    if (std::exchange(capturing, false) && driver().cuStreamEndCapture(stream, &graph) == Success)
      driver().cuGraphDestroy(graph);
    pieces.clear();
  }
  recording = nullptr;
  return pieces;
}

void Graphs::cut(Pause pause) {
  endPiece(pause);
  beginPiece();
}

void Graphs::beginPiece() {
  GRADC_CUDA(cuStreamBeginCapture_v2, stream, ThreadLocalCapture);
  capturing = true;
}

void Graphs::endPiece(Pause then) {
  capturing = false;
  Handle graph = nullptr;
  GRADC_CUDA(cuStreamEndCapture, stream, &graph);
  const std::unique_ptr<void, int (*)(Handle)> owner(graph, driver().cuGraphDestroy);
  Handle executable = nullptr;
  GRADC_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  recording->push_back({context.own(executable, driver().cuGraphExecDestroy), then});
}

} // namespace gradc::rt::cuda
