// The most arithmetic and memory traffic that this machine sustains. Each takes under a second to
// measure.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace gradc::machine {

/// Those of avx512, avx2, sse and neon that this processor has, the fastest first.
std::vector<std::string_view> instructionSets();

/// For float32. Throws std::invalid_argument unless `instructions` is one of instructionSets().
double peakGflops(std::string_view instructions, size_t threads);

/// In GB/s: the better of reading large arrays and of updating them in place.
double memoryBandwidth(size_t threads);
/// The same for arrays that stay in each core's nearest cache.
double cacheBandwidth(size_t threads);
/// The most that the caches of so many cores hold together.
size_t cacheBytes(size_t threads);

/// At most how many times the peak of float32 that of bfloat16 is.
double bfloat16Gain();

} // namespace gradc::machine
