// The stand-in driver: devices, contexts and errors. cuda.h adds the version to each name.
#include "Context.h"

#include <cstdio>

using namespace gradc::emulator;

namespace {

bool initialized = false;

void requireDevice(CUdevice device) {
  if (!initialized)
    violate(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
  if (device < 0 || device >= setting("DEVICES", 1))
    throw Failure{CUDA_ERROR_INVALID_DEVICE};
}

} // namespace

CUresult cuInit(unsigned flags) {
  return serve(__func__, [&] {
    if (flags != 0)
      violate(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (setting("DEVICES", 1) == 0)
      throw Failure{CUDA_ERROR_NO_DEVICE};
    initialized = true;
  });
}

CUresult cuDriverGetVersion(int *driverVersion) {
  return serve(__func__, [&] { *driverVersion = setting("VERSION", CUDA_VERSION); });
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
#define NAMED(code)                                                                                \
  {                                                                                                \
    code, #code                                                                                    \
  }
  static const auto &names =
      *new std::map<CUresult, const char *>{NAMED(CUDA_SUCCESS),
                                            NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
                                            NAMED(CUDA_ERROR_ILLEGAL_STATE),
                                            NAMED(CUDA_ERROR_INVALID_CONTEXT),
                                            NAMED(CUDA_ERROR_INVALID_DEVICE),
                                            NAMED(CUDA_ERROR_INVALID_HANDLE),
                                            NAMED(CUDA_ERROR_INVALID_PTX),
                                            NAMED(CUDA_ERROR_INVALID_VALUE),
                                            NAMED(CUDA_ERROR_LAUNCH_FAILED),
                                            NAMED(CUDA_ERROR_MISALIGNED_ADDRESS),
                                            NAMED(CUDA_ERROR_NOT_FOUND),
                                            NAMED(CUDA_ERROR_NOT_INITIALIZED),
                                            NAMED(CUDA_ERROR_NOT_SUPPORTED),
                                            NAMED(CUDA_ERROR_NO_DEVICE),
                                            NAMED(CUDA_ERROR_OUT_OF_MEMORY),
                                            NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
                                            NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
                                            NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
                                            NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD),
                                            NAMED(CUDA_ERROR_UNKNOWN)};
#undef NAMED
  const auto found = names.find(error);
  *pStr = found == names.end() ? nullptr : found->second;
  return *pStr == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  return serve(__func__, [&] {
    requireDevice(0);
    *count = setting("DEVICES", 1);
  });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return serve(__func__, [&] {
    requireDevice(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  return serve(__func__, [&] {
    requireDevice(dev);
    std::snprintf(name, len, "gradc emulator");
  });
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  return serve(__func__, [&] {
    requireDevice(dev);
    if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
      *pi = computeCapability() / 10;
    else if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
      *pi = computeCapability() % 10;
    else
      violate(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attrib, " is not emulated");
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  return serve(__func__, [&] {
    requireDevice(dev);
    report().facts["device"] = dev;
    report().live["context"] = ++Context::primary().references;
    *pctx = reinterpret_cast<CUcontext>(&Context::primary());
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  return serve(__func__, [&] {
    requireDevice(dev);
    Context::primary().release();
    report().live["context"] = Context::primary().references;
  });
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  return serve(__func__, [&] {
    Context &context = Context::primary();
    if (ctx != reinterpret_cast<CUcontext>(&context) || context.references == 0)
      violate(CUDA_ERROR_INVALID_CONTEXT, "not a retained context");
    Context::stackOfThisThread().push_back(&context);
    ++report().live["pushed context"];
  });
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  return serve(__func__, [&] {
    std::vector<Context *> &stack = Context::stackOfThisThread();
    if (stack.empty())
      violate(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (pctx != nullptr)
      *pctx = reinterpret_cast<CUcontext>(stack.back());
    stack.pop_back();
    --report().live["pushed context"];
  });
}
