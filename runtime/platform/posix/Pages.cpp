#include "runtime/platform/Pages.h"

#include <cstdint>
#include <sys/mman.h>
#include <unistd.h>

namespace gradc::rt {
namespace {

void advise(std::span<const std::byte> bytes, int advice) {
  const size_t intoPage = reinterpret_cast<uintptr_t>(bytes.data()) % pageBytes();
  madvise(const_cast<std::byte *>(bytes.data()) - intoPage, bytes.size() + intoPage, advice);
}

} // namespace

size_t pageBytes() {
  static const auto bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

std::span<std::byte> mapPages(size_t bytes, size_t reserved) {
  const bool reserves = reserved == bytes;
  if (reserved != 0 && !reserves) {
    const std::span trial = mapPages(reserved, reserved);
    unmapPages(trial);
    if (trial.empty())
      return {};
  }
  const size_t slack = bytes >= hugePageBytes ? hugePageBytes : 0;
  if (slack != 0)
    bytes += -bytes % hugePageBytes;
  void *mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (reserves ? 0 : MAP_NORESERVE), -1, 0);
  if (mapped == MAP_FAILED)
    return {};
  const std::span all(static_cast<std::byte *>(mapped), bytes + slack);
  if (slack == 0)
    return all;

  const size_t skipped = -reinterpret_cast<uintptr_t>(mapped) % hugePageBytes;
  unmapPages(all.first(skipped));
  unmapPages(all.subspan(skipped + bytes));
#ifdef __linux__
  madvise(&all[skipped], bytes, MADV_HUGEPAGE);
#endif
  return all.subspan(skipped, bytes);
}

void unmapPages(std::span<std::byte> pages) {
  if (!pages.empty())
    munmap(pages.data(), pages.size());
}

void avoidHugePages(std::span<std::byte> bytes) {
#ifdef __linux__
  advise(bytes, MADV_NOHUGEPAGE);
#endif
}

void foreseePages(std::span<const std::byte> bytes) { advise(bytes, MADV_WILLNEED); }

void fetchPages(std::span<const std::byte> bytes) {
  // Pages with other advice than their neighbours are a mapping of their own, which no fault
  // leaves.
  advise(bytes, MADV_SEQUENTIAL);
#ifdef __linux__
  constexpr int populateForReading = 22; // Older headers lack MADV_POPULATE_READ.
  advise(bytes, populateForReading);
#endif
}

void dropPages(std::span<const std::byte> bytes) { advise(bytes, MADV_DONTNEED); }

void releasePages(std::span<const std::byte> bytes) {
  dropPages(bytes);
  advise(bytes, MADV_NORMAL);
}

} // namespace gradc::rt
