#pragma once

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace gradc::rt {

/// Linux lets a process use Intel's matrix registers only once it has asked.
inline bool enableMatrixRegisters() {
#if defined(__linux__) && defined(__x86_64__)
  constexpr int requestPermission = 0x1023, tileData = 18;
  return syscall(SYS_arch_prctl, requestPermission, tileData) == 0;
#elif defined(_WIN32)
  return true;
#else
  return false;
#endif
}

} // namespace gradc::rt
