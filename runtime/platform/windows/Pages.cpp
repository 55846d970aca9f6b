#include "runtime/platform/Pages.h"

#include "runtime/platform/windows/Windows.h"

namespace gradc::rt {

size_t pageBytes() { return 4096; }

/// Windows promises all of it, from memory or the paging file, and makes resident what is touched.
std::span<std::byte> mapPages(size_t bytes, size_t) {
  void *start = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return {static_cast<std::byte *>(start), start == nullptr ? 0 : bytes};
}

void unmapPages(std::span<std::byte> pages) {
  if (!pages.empty())
    VirtualFree(pages.data(), 0, MEM_RELEASE);
}

void avoidHugePages(std::span<std::byte>) {}

void foreseePages(std::span<const std::byte> bytes) {
  WIN32_MEMORY_RANGE_ENTRY range{const_cast<std::byte *>(bytes.data()), bytes.size()};
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

void fetchPages(std::span<const std::byte> bytes) { foreseePages(bytes); }

void dropPages(std::span<const std::byte> bytes) {
  // Unlocking pages that are not locked takes them out of the working set.
  VirtualUnlock(const_cast<std::byte *>(bytes.data()), bytes.size());
}

void releasePages(std::span<const std::byte> bytes) { dropPages(bytes); }

} // namespace gradc::rt
