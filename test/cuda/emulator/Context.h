// The primary context of the one emulated GPU, and what all calls of the stand-ins have in common.
#pragma once

#include "Memory.h"

#include <deque>
#include <functional>
#include <optional>
#include <thread>

namespace gradc::emulator {

using Work = std::vector<std::function<void()>>;

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  Work work;
  bool invalid = false;
};

/// Its work waits until something synchronises with it, which is the latest that a GPU may do it.
struct Stream {
  bool blocking = true; // it is ordered with the NULL stream
  std::deque<std::function<void()>> pending;
  uint64_t done = 0; // how much has left `pending`
  std::optional<Capture> capture;
};

/// A place in the work of a stream.
struct Mark {
  Stream *stream = nullptr;
  uint64_t position = 0;
};

/// Objects that the caller holds. They are never deleted, so a stale handle is always noticed.
template <typename Object>
class Handles {
public:
  explicit Handles(const char *kind) : kind(kind) {}

  template <typename Handle>
  Object &make(Handle *handle, Object object) {
    Object &made = *all.emplace_back(std::make_unique<Object>(std::move(object)));
    *handle = reinterpret_cast<Handle>(&made);
    live[*handle] = &made;
    ++report().live[kind];
    return made;
  }

  Object &at(const void *handle) const {
    const auto found = live.find(handle);
    if (found == live.end())
      violate(CUDA_ERROR_INVALID_HANDLE, "not a live ", kind);
    return *found->second;
  }

  void destroy(const void *handle) {
    at(handle) = {};
    live.erase(handle);
    --report().live[kind];
  }

  std::map<const void *, Object *> live;

private:
  const char *kind;
  std::vector<std::unique_ptr<Object>> all;
};

class Context {
public:
  /// The calling thread's. It fails if there is none, or if a kernel has ever faulted.
  static Context &current();
  static Context &primary();
  static std::vector<Context *> &stackOfThisThread();

  Stream &streamOf(CUstream handle);
  void enqueue(CUstream handle, std::function<void()> work);
  void synchronize(CUstream handle);
  /// The end of what a stream has been given so far.
  Mark markOf(CUstream handle);
  /// Runs the work before the mark, and no more.
  void reach(Mark mark);
  /// As cuCtxSynchronize, which spoils the capture of any thread.
  void synchronizeAll();
  bool isPinned(uint64_t address) const;
  /// For calls such as cuMemAlloc, which spoil a capture unless it is relaxed.
  void requireNoCapture();

  /// Gives up a reference. The last one takes any fault and unfinished work with it.
  void release();

  int references = 0;
  Memory memory;
  std::map<uint64_t, std::vector<std::byte>> pinned;
  Handles<Stream> streams{"stream"};

private:
  [[noreturn]] static void spoil(Capture &capture, CUresult code);

  Stream nullStream;
  CUresult fault = CUDA_SUCCESS;
};

/// As 90 for sm_90.
int64_t computeCapability();

/// Counts a call, runs it, and reports any contract that it broke.
CUresult serve(const char *name, const std::function<void()> &body);

} // namespace gradc::emulator
