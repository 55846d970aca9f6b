#pragma once

#include "runtime/cuda/Context.h"
#include "runtime/program/Program.h"

namespace gradc::rt::cuda {

/// A program's own kernels, loaded on a device. The context must be current for each call.
class Kernels {
public:
  Kernels(Context &context, const Program &program, const gradc_abi_device_code &code);

  /// As gradc_abi_device.launch.
  void launch(Handle stream, int64_t kernel, int64_t blocks, int64_t threads,
              std::span<const int64_t> values);

private:
  struct Kernel {
    const char *name;
    int sharedBytes;
    Handle function = nullptr;
  };

  std::vector<std::shared_ptr<void>> modules;
  std::vector<Kernel> kernels;
  std::vector<void *> pointers;
};

} // namespace gradc::rt::cuda
