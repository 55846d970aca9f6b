// The stand-in driver: streams, events, capture and graphs.
#include "Context.h"

#include <utility>

using namespace gradc::emulator;

namespace {

Handles<Mark> &events = *new Handles<Mark>("event");
Handles<Work> &graphs = *new Handles<Work>("graph");
Handles<Work> &executables = *new Handles<Work>("executable graph");

} // namespace

CUresult cuStreamCreate(CUstream *phStream, unsigned flags) {
  return serve(__func__, [&] {
    if (flags > CU_STREAM_NON_BLOCKING)
      violate(CUDA_ERROR_INVALID_VALUE, "unknown flags");
    Context::current().streams.make(phStream, {.blocking = flags == CU_STREAM_DEFAULT});
  });
}

CUresult cuStreamDestroy(CUstream hStream) {
  return serve(__func__, [&] {
    Context::current().synchronize(hStream);
    Context::current().streams.destroy(hStream);
  });
}

CUresult cuStreamSynchronize(CUstream hStream) {
  return serve(__func__, [&] { Context::current().synchronize(hStream); });
}

CUresult cuEventCreate(CUevent *phEvent, unsigned flags) {
  return serve(__func__, [&] {
    Context::current();
    if (flags != CU_EVENT_DISABLE_TIMING)
      violate(CUDA_ERROR_NOT_SUPPORTED, "only events without timing are emulated");
    events.make(phEvent, {});
  });
}

CUresult cuEventDestroy(CUevent hEvent) {
  return serve(__func__, [&] { events.destroy(hEvent); });
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  return serve(__func__, [&] { events.at(hEvent) = Context::current().markOf(hStream); });
}

CUresult cuEventSynchronize(CUevent hEvent) {
  return serve(__func__, [&] {
    Context::current().requireNoCapture();
    Context::current().reach(events.at(hEvent));
  });
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned flags) {
  return serve(__func__, [&] {
    if (flags != 0)
      violate(CUDA_ERROR_NOT_SUPPORTED, "flags are not emulated");
    Context::current().enqueue(hStream,
                               [mark = events.at(hEvent)] { Context::primary().reach(mark); });
  });
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  return serve(__func__, [&] {
    Context &context = Context::current();
    if (hStream == nullptr || hStream == CU_STREAM_LEGACY)
      violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the NULL stream cannot be captured");
    Stream &stream = context.streamOf(hStream);
    if (stream.capture)
      violate(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    stream.capture = Capture{mode, std::this_thread::get_id()};
  });
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
  return serve(__func__, [&] {
    Stream &stream = Context::current().streamOf(hStream);
    if (!stream.capture)
      violate(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (stream.capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        stream.capture->thread != std::this_thread::get_id())
      violate(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    Capture capture = *std::exchange(stream.capture, std::nullopt);
    *phGraph = nullptr;
    if (capture.invalid)
      throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    graphs.make(phGraph, std::move(capture.work));
  });
}

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
  return serve(__func__, [&] {
    Context::current();
    if (flags != 0)
      violate(CUDA_ERROR_NOT_SUPPORTED, "flags are not emulated");
    executables.make(phGraphExec, graphs.at(hGraph));
  });
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  return serve(__func__, [&] {
    Context &context = Context::current();
    if (context.streamOf(hStream).capture)
      violate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
    for (const auto &work : executables.at(hGraphExec))
      context.enqueue(hStream, work);
  });
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  return serve(__func__, [&] { graphs.destroy(hGraph); });
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  return serve(__func__, [&] { executables.destroy(hGraphExec); });
}
