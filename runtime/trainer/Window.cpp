#include "runtime/trainer/Window.h"

#include "runtime/platform/Pages.h"

#include <algorithm>

namespace gradc::rt {
namespace {

constexpr size_t mostEntries = 256;

size_t residentBytes(Bytes part) { return part.size() + (2 * pageBytes()); }

const std::byte *endOf(Bytes part) { return part.data() + part.size(); }

} // namespace

Window::Window(size_t bytes) : capacity(bytes) { entries.reserve(bytes == 0 ? 0 : mostEntries); }

void Window::fetch(Bytes file, Bytes part) {
  for (Entry &entry : entries)
    if (entry.part.data() == part.data() && entry.part.size() >= part.size()) {
      entry.isInUse = true;
      return;
    }
  if (usedBytes + residentBytes(part) > capacity || entries.size() == mostEntries) {
    dropAll();
    std::erase_if(entries, [](const Entry &entry) { return !entry.isInUse; });
    for (const Entry &entry : entries) {
      fetchPages(entry.part);
      usedBytes += residentBytes(entry.part);
    }
  }
  if (entries.size() == mostEntries)
    return;
  entries.push_back({file, part});
  fetchPages(part);
  usedBytes += residentBytes(part);
}

void Window::release(Bytes part) {
  for (Entry &entry : entries)
    entry.isInUse &= entry.part.data() != part.data();
}

void Window::clear() {
  dropAll();
  entries.clear();
}

/// With one call for each run of entries in the same file.
void Window::dropAll() {
  for (auto next = entries.begin(); next != entries.end();) {
    const std::byte *file = next->file.data();
    const std::byte *first = next->part.data();
    const std::byte *end = first;
    for (; next != entries.end() && next->file.data() == file; ++next) {
      first = std::min(first, next->part.data());
      end = std::max(end, endOf(next->part));
    }
    releasePages({first, end});
  }
  usedBytes = 0;
}

} // namespace gradc::rt
