#include "runtime/platform/Process.h"

#include <algorithm>
#include <cstdlib>
#include <unistd.h>

namespace gradc::rt {

int64_t processId() { return getpid(); }

std::string environmentVariable(const char *name) {
  const char *value = std::getenv(name);
  return value == nullptr ? "" : value;
}

size_t memoryBytes() {
  return static_cast<size_t>(std::min<uint64_t>(
      static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE), PTRDIFF_MAX));
}

} // namespace gradc::rt
