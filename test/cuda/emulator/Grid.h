// Runs the threads of a launch, one at a time.
#pragma once

#include "Kernels.h"
#include "Memory.h"

namespace gradc::emulator {

struct Launch {
  const Kernel *kernel;
  uint32_t blocks, threads, dynamicSharedBytes;
  std::vector<int64_t> parameters;
};

/// For the libraries of kernels. They work only during `run`.
extern const Hooks hooks;

/// Throws a Failure at the first fault.
void run(const Launch &launch, Memory &memory);

} // namespace gradc::emulator
