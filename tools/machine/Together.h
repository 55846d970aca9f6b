#pragma once

#include <cstddef>
#include <functional>

namespace gradc::machine {

/// The median seconds that these threads take to do `work(thread)` side by side.
double secondsTogether(size_t threads, const std::function<void(size_t)> &work);

} // namespace gradc::machine
