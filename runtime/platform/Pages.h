#pragma once

#include <cstddef>
#include <span>

namespace gradc::rt {

/// Zeroed memory that costs nothing until it is touched. Empty if the system refuses. Unless it
/// `reserves`, the system does not ask whether it could back all of it.
std::span<std::byte> mapPages(size_t bytes, bool reserves);
void unmapPages(std::span<std::byte> pages);

} // namespace gradc::rt
