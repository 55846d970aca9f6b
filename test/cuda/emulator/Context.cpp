#include "Context.h"

#include <iostream>
#include <mutex>
#include <utility>

namespace gradc::emulator {

Context &Context::primary() {
  static auto *const context = new Context;
  return *context;
}

std::vector<Context *> &Context::stackOfThisThread() {
  // Static destructors may still make calls after the thread's own variables have gone.
  static auto &stacks = *new std::map<std::thread::id, std::vector<Context *>>;
  return stacks[std::this_thread::get_id()];
}

Context &Context::current() {
  if (stackOfThisThread().empty() || primary().references == 0)
    violate(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  if (primary().fault != CUDA_SUCCESS)
    throw Failure{primary().fault};
  return primary();
}

Stream &Context::streamOf(CUstream handle) {
  if (handle != nullptr && handle != CU_STREAM_LEGACY)
    return streams.at(handle);
  for (const auto &[_, stream] : streams.live)
    if (stream->blocking && stream->capture)
      spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  return nullStream;
}

void Context::enqueue(CUstream handle, std::function<void()> work) {
  Stream &stream = streamOf(handle);
  if (stream.capture) {
    if (stream.capture->invalid)
      throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    stream.capture->work.push_back(std::move(work));
    return;
  }
  // The NULL stream and the blocking ones are ordered with each other, so they share one queue.
  (stream.blocking ? nullStream : stream).pending.push_back(std::move(work));
}

Mark Context::markOf(CUstream handle) {
  Stream &stream = streamOf(handle);
  if (stream.capture)
    spoil(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  Stream &queue = stream.blocking ? nullStream : stream;
  return {&queue, queue.done + queue.pending.size()};
}

void Context::synchronize(CUstream handle) { reach(markOf(handle)); }

void Context::synchronizeAll() {
  for (const auto &[_, stream] : streams.live)
    if (stream->capture)
      stream->capture->invalid = true;
    else
      reach({stream, stream->done + stream->pending.size()});
}

bool Context::isPinned(uint64_t address) const {
  const auto next = pinned.upper_bound(address);
  return next != pinned.begin() &&
         address - std::prev(next)->first < std::prev(next)->second.size();
}

void Context::requireNoCapture() {
  for (const auto &[_, stream] : streams.live) {
    if (!stream->capture || stream->capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
      continue;
    if (stream->capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        stream->capture->thread == std::this_thread::get_id())
      spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

void Context::release() {
  if (references == 0)
    violate(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
  if (--references > 0)
    return;
  fault = CUDA_SUCCESS;
  nullStream = {};
  streams.live.clear();
}

void Context::reach(Mark mark) {
  try {
    while (mark.stream != nullptr && mark.stream->done < mark.position &&
           !mark.stream->pending.empty()) {
      const auto work = std::move(mark.stream->pending.front());
      mark.stream->pending.pop_front();
      ++mark.stream->done;
      work();
    }
  } catch (const Failure &failure) {
    fault = failure.code;
    throw;
  }
}

void Context::spoil(Capture &capture, CUresult code) {
  capture.invalid = true;
  violate(code, "not allowed while a stream is being captured");
}

int64_t computeCapability() { return setting("CAPABILITY", 90); }

CUresult serve(const char *name, const std::function<void()> &body) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const int64_t count = ++report().calls[name];
  if (setting("FAIL", "") == name + (":" + std::to_string(count)))
    return CUDA_ERROR_UNKNOWN;
  try {
    if (setting("INTERRUPT", "") == name + (":" + std::to_string(count)))
      Context::primary().synchronizeAll();
    body();
    return CUDA_SUCCESS;
  } catch (const Failure &failure) {
    if (!failure.violation.empty()) {
      report().violations.push_back(name + (": " + failure.violation));
      std::cerr << "emulator: " << report().violations.back() << '\n';
    }
    return failure.code;
  }
}

} // namespace gradc::emulator
