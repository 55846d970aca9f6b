// The stand-in driver: allocations, copies and fills.
#include "Context.h"

#include <cstring>

using namespace gradc::emulator;

namespace {

/// Work looks its addresses up when it runs, since their memory may have been freed by then.
std::byte *locate(CUdeviceptr address, size_t bytes, CUresult code = CUDA_ERROR_ILLEGAL_ADDRESS) {
  return Context::primary().memory.require(address, bytes, code).at(address);
}

std::byte *onHost(CUdeviceptr address) {
  return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
}

void fill(CUdeviceptr address, size_t pitch, int value, size_t width, size_t height,
          CUstream stream) {
  Context &context = Context::current();
  if (width == 0 || height == 0)
    return;
  if (pitch < width)
    violate(CUDA_ERROR_INVALID_VALUE, "the pitch is less than the width");
  locate(address, (height - 1) * pitch + width, CUDA_ERROR_INVALID_VALUE);
  context.enqueue(stream, [=] {
    for (size_t row = 0; row < height; ++row)
      std::memset(locate(address + row * pitch, width), value, width);
  });
}

void copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  Context &context = Context::current();
  if (bytes == 0)
    return;
  if (to == 0 || from == 0 || std::max(to, from) - std::min(to, from) < bytes)
    violate(CUDA_ERROR_INVALID_VALUE, "an address is null, or the two ranges overlap");
  const bool toDevice = context.memory.near(to) != nullptr;
  const bool fromDevice = context.memory.near(from) != nullptr;
  if (toDevice)
    locate(to, bytes, CUDA_ERROR_INVALID_VALUE);
  if (fromDevice)
    locate(from, bytes, CUDA_ERROR_INVALID_VALUE);
  // Pageable memory is staged before the call returns, but a graph reads it at each launch.
  std::shared_ptr<std::vector<std::byte>> staged;
  const bool pinned = context.isPinned(fromDevice ? to : from);
  if (!fromDevice && !pinned && !context.streamOf(stream).capture) {
    if (!toDevice) {
      context.synchronize(stream);
      std::memcpy(onHost(to), onHost(from), bytes);
      return;
    }
    staged = std::make_shared<std::vector<std::byte>>(onHost(from), onHost(from) + bytes);
  }
  context.enqueue(stream, [=] {
    if (pinned && !Context::primary().isPinned(fromDevice ? to : from))
      violate(CUDA_ERROR_ILLEGAL_ADDRESS, "pinned memory was freed before its copy ran");
    const std::byte *source = staged ? staged->data() : onHost(from);
    std::memcpy(toDevice ? locate(to, bytes) : onHost(to),
                fromDevice ? locate(from, bytes) : source, bytes);
  });
}

} // namespace

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return serve(__func__, [&] {
    *free = Context::current().memory.freeBytes();
    *total = Context::current().memory.totalBytes();
  });
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  return serve(__func__, [&] {
    Context::current().requireNoCapture();
    *dptr = Context::current().memory.allocate(bytesize);
  });
}

// It may wait for the streams, but does not promise to.
CUresult cuMemFree(CUdeviceptr dptr) {
  return serve(__func__, [&] {
    Context::current().requireNoCapture();
    Context::current().memory.free(dptr);
  });
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
  return serve(__func__, [&] {
    Context::current().requireNoCapture();
    std::vector memory(bytesize, std::byte{poison});
    *pp = memory.data();
    Context::current().pinned[reinterpret_cast<uint64_t>(*pp)] = std::move(memory);
    ++report().live["pinned allocation"];
  });
}

CUresult cuMemFreeHost(void *p) {
  return serve(__func__, [&] {
    Context::current().requireNoCapture();
    if (Context::current().pinned.erase(reinterpret_cast<uint64_t>(p)) == 0)
      violate(CUDA_ERROR_INVALID_VALUE, "not the start of pinned memory");
    --report().live["pinned allocation"];
  });
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream hStream) {
  return serve(__func__, [&] { copy(dst, src, bytes, hStream); });
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t count, CUstream hStream) {
  return serve(__func__, [&] { fill(dstDevice, count, uc, count, 1, hStream); });
}

CUresult cuMemsetD2D8Async(CUdeviceptr dstDevice, size_t dstPitch, unsigned char uc, size_t width,
                           size_t height, CUstream hStream) {
  return serve(__func__, [&] { fill(dstDevice, dstPitch, uc, width, height, hStream); });
}
