// The emulator's settings, its failures, and the report that it leaves for the tests.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace gradc::emulator {

/// The environment variable GRADC_EMULATOR_`name`. docs/cuda.md lists them.
std::string setting(const std::string &name, const std::string &otherwise);
int64_t setting(const std::string &name, int64_t otherwise);

struct Failure {
  CUresult code;
  /// Which contract the caller broke. Empty if it did nothing wrong, as when memory is short.
  std::string violation;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void violate(CUresult code, const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw Failure{code, text.str()};
}

struct KernelCounts {
  int64_t launches = 0;
  int64_t threads = 0; // of the largest launch
  // Summed over each access to global memory by each warp.
  int64_t sectors = 0;
  int64_t usedBytes = 0;
};

struct Report {
  std::map<std::string, int64_t> calls;
  std::map<std::string, int64_t> live;  // objects that were made and not destroyed, by kind
  std::map<std::string, int64_t> facts; // the device, and the most memory that was in use on it
  std::map<std::string, KernelCounts> kernels;
  std::vector<std::string> violations;
};

/// Becomes a line of JSON in the file GRADC_EMULATOR_REPORT when the process ends.
Report &report();

} // namespace gradc::emulator
