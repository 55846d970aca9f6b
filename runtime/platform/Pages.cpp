#include "runtime/platform/Pages.h"

#include <cstdint>
#include <sys/mman.h>

namespace gradc::rt {

std::span<std::byte> mapPages(size_t bytes, bool reserves) {
  constexpr size_t hugePageBytes = size_t{2} << 20;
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
  madvise(&all[skipped], bytes, MADV_HUGEPAGE);
  return all.subspan(skipped, bytes);
}

void unmapPages(std::span<std::byte> pages) {
  if (!pages.empty())
    munmap(pages.data(), pages.size());
}

} // namespace gradc::rt
