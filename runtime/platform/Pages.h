#pragma once

#include <cstddef>
#include <span>

namespace gradc::rt {

size_t pageBytes();
constexpr size_t hugePageBytes = size_t{2} << 20;

/// Zeroed memory that costs nothing until it is touched. Empty if the system refuses, which it does
/// if it could not back `reserved` bytes.
std::span<std::byte> mapPages(size_t bytes, size_t reserved);
void unmapPages(std::span<std::byte> pages);
/// Makes touching these bytes of such memory cost no more than their small pages.
void avoidHugePages(std::span<std::byte> bytes);

/// These four take part of a mapped file, and are only advice. The first starts to read it.
void foreseePages(std::span<const std::byte> bytes);
/// Makes it resident, and keeps the system from adding its neighbours.
void fetchPages(std::span<const std::byte> bytes);
/// Lets it stop counting as resident.
void dropPages(std::span<const std::byte> bytes);
/// The same, after fetchPages.
void releasePages(std::span<const std::byte> bytes);

} // namespace gradc::rt
