// Prints one of this machine's limits: the float32 peak in GFLOP/s, or the bandwidth in GB/s.
#include "tools/machine/Limits.h"

#include <cstdio>
#include <cstdlib>
#include <exception>

using namespace gradc::machine;

int main(int argc, char **argv) try {
  const long threads = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (threads < 1 || threads > 1024) {
    std::fputs("usage: gradc-limits peak|avx512|avx2|sse|neon|bandwidth THREADS\n", stderr);
    return 2;
  }
  const std::string_view limit = argv[1];
  std::printf("%.1f\n",
              limit == "bandwidth"
                  ? memoryBandwidth(threads)
                  : peakGflops(limit == "peak" ? instructionSets().front() : limit, threads));
} catch (const std::exception &error) {
  std::fprintf(stderr, "gradc-limits: %s\n", error.what());
  return 1;
}
