// The loops are assembly that touches only registers, because a compiler folds or spills the
// obvious one. Each has enough independent sums to cover the latency of every multiply-add unit.
#include "tools/machine/Limits.h"
#include "tools/machine/Together.h"

#include <stdexcept>
#include <string>

namespace gradc::machine {
namespace {

struct Loop {
  std::string_view instructions;
  bool supported;
  int flopsPerIteration;
  void (*run)(long iterations);
};

#ifdef __x86_64__

#define GRADC_LOOP(before, body, after)                                                            \
  [](long iterations) {                                                                            \
    asm volatile(before "\n1:\n" body "\ndec %0\njnz 1b\n" after                                   \
                 : "+r"(iterations)                                                                \
                 :                                                                                 \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",   \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                  \
  }
#define GRADC_EACH(registers, instruction) ".irp i," registers "\n" instruction "\n.endr\n"
#define GRADC_FUSED_LOOP(prefix)                                                                   \
  GRADC_LOOP("vzeroall",                                                                           \
             GRADC_EACH("0,1,2,3,4,5,6,7,8,9,10,11",                                               \
                        "vfmadd231ps %%" prefix "14, %%" prefix "15, %%" prefix "\\i"),            \
             "vzeroupper")

std::vector<Loop> loops() {
  return {{"avx512", __builtin_cpu_supports("avx512f") != 0, 12 * 2 * 16, GRADC_FUSED_LOOP("zmm")},
          {"avx2", __builtin_cpu_supports("fma") != 0, 12 * 2 * 8, GRADC_FUSED_LOOP("ymm")},
          {"sse", true, 14 * 4,
           GRADC_LOOP(GRADC_EACH("0,1,2,3,4,5,6,7,8,9,10,11,12,13,15", "xorps %%xmm\\i, %%xmm\\i"),
                      GRADC_EACH("0,1,2,3,4,5,6", "mulps %%xmm15, %%xmm\\i")
                          GRADC_EACH("7,8,9,10,11,12,13", "addps %%xmm15, %%xmm\\i"),
                      "")}};
}

#elif defined(__aarch64__)

void runNeon(long iterations) {
  asm volatile(".irp i,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,31\n"
               "movi v\\i\\().4s, #0\n"
               ".endr\n"
               "1:\n"
               ".irp i,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27\n"
               "fmla v\\i\\().4s, v31.4s, v31.4s\n"
               ".endr\n"
               "subs %0, %0, #1\n"
               "b.ne 1b"
               : "+r"(iterations)
               :
               : "cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17", "v18", "v19",
                 "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v31");
}

std::vector<Loop> loops() { return {{"neon", true, 20 * 2 * 4, runNeon}}; }

#else
#error "gradc supports x86-64 and AArch64"
#endif

} // namespace

std::vector<std::string_view> instructionSets() {
  std::vector<std::string_view> names;
  for (const Loop &loop : loops())
    if (loop.supported)
      names.push_back(loop.instructions);
  return names;
}

double bfloat16Gain() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("amx-bf16"))
    return 16;
  if (__builtin_cpu_supports("avx512bf16"))
    return 2;
#endif
  return 1;
}

double peakGflops(std::string_view instructions, size_t threads) {
  constexpr long iterations = 7'000'000;
  for (const Loop &loop : loops())
    if (loop.supported && loop.instructions == instructions)
      return 1e-9 * loop.flopsPerIteration * iterations * threads /
             secondsTogether(threads, [&](size_t) { loop.run(iterations); });
  throw std::invalid_argument("this processor does not have " + std::string(instructions));
}

} // namespace gradc::machine
