// This process, and the machine that it runs on.
#pragma once

#include <cstdint>
#include <string>

namespace gradc::rt {

#if defined(__EMSCRIPTEN__) && !defined(__EMSCRIPTEN_PTHREADS__)
constexpr bool hasThreads = false;
#else
constexpr bool hasThreads = true;
#endif

int64_t processId();

/// Empty if it is not set.
std::string environmentVariable(const char *name);

/// The processors that it may use, without any that are much slower than the rest: a kernel's
/// shares are equal, so it would wait for those.
size_t fastProcessors();

/// The machine's memory, or what this process can address if that is less.
size_t memoryBytes();

} // namespace gradc::rt
