#include "runtime/platform/Process.h"

#include <algorithm>
#include <thread>

#ifdef __linux__
#include <cstdio>
#include <sched.h>
#include <vector>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(_WIN32)
#include "runtime/platform/windows/Windows.h"

#include <bit>
#endif

namespace gradc::rt {
namespace {

/// 0 if the system does not tell.
size_t countFastProcessors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
    return 0;
  // The scheduler's measure of each one's speed, which only some machines have.
  std::vector<long> capacities;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed))
      continue;
    char digits[16] = {};
    const std::string path = "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/cpu_capacity";
    if (std::FILE *file = std::fopen(path.c_str(), "re")) {
      std::ignore = std::fgets(digits, sizeof(digits), file);
      std::fclose(file);
    }
    capacities.push_back(std::strtol(digits, nullptr, 10));
  }
  const long fastest = std::ranges::max(capacities);
  return std::ranges::count_if(capacities, [&](long capacity) { return 2 * capacity >= fastest; });
#elif defined(__APPLE__)
  int count = 0;
  size_t size = sizeof(count);
  return sysctlbyname("hw.perflevel0.logicalcpu", &count, &size, nullptr, 0) == 0 ? count : 0;
#elif defined(_WIN32)
  DWORD_PTR allowed = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return std::popcount(allowed);
#else
  return hasThreads ? 0 : 1;
#endif
}

} // namespace

size_t fastProcessors() {
  const size_t count = countFastProcessors();
  return count != 0 ? count : std::max(std::thread::hardware_concurrency(), 1U);
}

} // namespace gradc::rt
