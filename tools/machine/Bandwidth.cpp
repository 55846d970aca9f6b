// Neither reading nor updating in place moves bytes that it does not count, as a store to a line
// that was not read would.
#include "tools/machine/Limits.h"
#include "tools/machine/Together.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <memory>
#include <string>
#include <sys/mman.h>

#ifdef __x86_64__
#define GRADC_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define GRADC_WIDEST_VECTORS
#endif

namespace gradc::machine {
namespace {

/// Each thread walks this many parts of its block at once, which keeps more requests in flight.
constexpr size_t streams = 4;
/// Keeps the streams out of each other's cache sets.
constexpr size_t staggerWords = 136;

GRADC_WIDEST_VECTORS void readAll(uint64_t *block, size_t streamWords) {
  uint64_t sum = 0;
  for (size_t i = 0; i < streamWords; ++i)
    for (size_t stream = 0; stream < streams; ++stream)
      sum += block[(stream * streamWords) + i];
  *block = sum;
}

GRADC_WIDEST_VECTORS void updateAll(uint64_t *block, size_t streamWords) {
  constexpr size_t lineWords = 8;
  for (size_t line = 0; line < streamWords; line += lineWords)
    for (size_t stream = 0; stream < streams; ++stream)
      for (size_t i = 0; i < lineWords; ++i)
        ++block[(stream * streamWords) + line + i];
}

/// Far more than the caches hold, but no more than a small device can spare.
size_t mebibytesPerThread(size_t threads) {
  const size_t installed = (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) >> 20;
  return std::max<size_t>(std::min(std::max<size_t>(512, 32 * threads), installed / 8) / threads,
                          1);
}

double bandwidthOf(size_t threads, size_t blockBytes, size_t passes) {
  const size_t blockWords = blockBytes / sizeof(uint64_t);
  const size_t streamWords = (blockWords / streams) - staggerWords;
  const size_t bytes = threads * blockWords * sizeof(uint64_t);
  void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    throw std::bad_alloc();
  const std::shared_ptr<void> owner(pages, [&](void *start) { munmap(start, bytes); });
  madvise(pages, bytes, MADV_HUGEPAGE);
  std::memset(pages, 1, bytes);

  const auto secondsOf = [&](void (*work)(uint64_t *, size_t)) {
    return secondsTogether(threads, [&](size_t thread) {
      for (size_t pass = 0; pass < passes; ++pass)
        work(static_cast<uint64_t *>(pages) + (thread * blockWords), streamWords);
    });
  };
  return 1e-9 * static_cast<double>(passes * threads * streams * streamWords * sizeof(uint64_t)) /
         std::min(secondsOf(readAll), secondsOf(updateAll) / 2);
}

} // namespace

double memoryBandwidth(size_t threads) {
  return bandwidthOf(threads, mebibytesPerThread(threads) << 20, 1);
}

double cacheBandwidth(size_t threads) { return bandwidthOf(threads, size_t{24} << 10, 10'000); }

size_t cacheBytes(size_t threads) {
  // The C library gives the last level of a whole socket, of which a core may reach a small part.
  size_t bytes = 0;
  for (int index = 0;; ++index) {
    const std::string cache = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    size_t level = 0;
    size_t kibibytes = 0;
    if (!(std::ifstream(cache + "/level") >> level) ||
        !(std::ifstream(cache + "/size") >> kibibytes))
      return bytes;
    constexpr size_t fewestSharing = 4;
    bytes += (level < 3 ? threads : ((threads - 1) / fewestSharing) + 1) * (kibibytes << 10);
  }
}

} // namespace gradc::machine
