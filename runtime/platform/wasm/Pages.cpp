// WebAssembly has one flat memory, and a mapped file is a copy in it.
#include "runtime/platform/Pages.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace gradc::rt {

size_t pageBytes() { return 4096; }

std::span<std::byte> mapPages(size_t bytes, size_t) {
  bytes += -bytes % pageBytes();
  void *start = std::aligned_alloc(pageBytes(), bytes);
  if (start == nullptr)
    return {};
  // Memory that has just grown is zero, and reading it costs the browser less than writing it.
  const std::span words(static_cast<uint64_t *>(start), bytes / sizeof(uint64_t));
  std::ranges::replace_if(words, [](uint64_t word) { return word != 0; }, 0);
  return {static_cast<std::byte *>(start), bytes};
}

void unmapPages(std::span<std::byte> pages) { std::free(pages.data()); }

void avoidHugePages(std::span<std::byte>) {}

void foreseePages(std::span<const std::byte>) {}

void fetchPages(std::span<const std::byte>) {}

void dropPages(std::span<const std::byte>) {}

void releasePages(std::span<const std::byte>) {}

} // namespace gradc::rt
