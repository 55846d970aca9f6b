#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace gradc::rt {

/// Linux lets a process use Intel's matrix registers only once it has asked.
inline bool enableMatrixRegisters() {
#ifdef __x86_64__
  constexpr int requestPermission = 0x1023, tileData = 18;
  return syscall(SYS_arch_prctl, requestPermission, tileData) == 0;
#else
  return false;
#endif
}

} // namespace gradc::rt
