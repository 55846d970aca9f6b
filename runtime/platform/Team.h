// OpenMP's threads, also in a forked child.
#pragma once

#include <cstddef>
#include <functional>

namespace gradc::rt {

size_t defaultTeamSize();

/// Calls `body` with 0 on this thread and with 1 to `size - 1` on others, and waits for them.
/// OpenMP may grant fewer.
void runTeam(size_t size, const std::function<void(size_t member)> &body);

} // namespace gradc::rt
