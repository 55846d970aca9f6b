// All that depends on the instruction set.
#pragma once

#include "runtime/program/Program.h"

namespace gradc::rt {

/// Ends with null.
const char *const *checkableCpuFeatures();

/// The last of the program's upgrades that this processor can run, or else the program itself.
Program bestVariant(Program program);

/// Fails unless this processor has every feature that the program lists.
void requireCpuFeatures(const Program &program);

/// While it lives, this thread rounds to nearest, never traps, and treats denormals as zero. They
/// would slow a step a hundredfold, and decaying moments are bound to become denormal.
/// WebAssembly has no modes.
class KernelFloatMode {
public:
  KernelFloatMode();
  KernelFloatMode(const KernelFloatMode &) = delete;
  KernelFloatMode &operator=(const KernelFloatMode &) = delete;
  ~KernelFloatMode();

private:
  uint64_t callerMode;
};

} // namespace gradc::rt
