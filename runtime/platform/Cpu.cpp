#include "runtime/platform/Cpu.h"

#include "runtime/platform/Matrices.h"

#include <algorithm>
#include <utility>
#include <vector>

#ifdef _MSC_VER
#include <intrin.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace gradc::rt {
namespace {

#if defined(__x86_64__) || defined(_M_X64)

enum Register : uint8_t { Eax, Ebx, Ecx, Edx };
/// The bits of XCR0 by which the system says that it saves a register file.
enum SystemState : unsigned { Xmm = 0, Ymm = 0x06, Zmm = 0xe6, Tmm = 0x60000 };

struct Feature {
  const char *name;
  unsigned leaf;
  unsigned subleaf;
  Register where;
  unsigned bit;
  SystemState state;
};

constexpr unsigned extended = 0x80000001;
constexpr auto features = std::to_array<Feature>({
    {"sse", 1, 0, Edx, 25, Xmm},
    {"sse2", 1, 0, Edx, 26, Xmm},
    {"sse3", 1, 0, Ecx, 0, Xmm},
    {"ssse3", 1, 0, Ecx, 9, Xmm},
    {"sse4.1", 1, 0, Ecx, 19, Xmm},
    {"sse4.2", 1, 0, Ecx, 20, Xmm},
    {"sse4a", extended, 0, Ecx, 6, Xmm},
    {"popcnt", 1, 0, Ecx, 23, Xmm},
    {"lzcnt", extended, 0, Ecx, 5, Xmm},
    {"movbe", 1, 0, Ecx, 22, Xmm},
    {"bmi", 7, 0, Ebx, 3, Xmm},
    {"bmi2", 7, 0, Ebx, 8, Xmm},
    {"tbm", extended, 0, Ecx, 21, Xmm},
    {"gfni", 7, 0, Ecx, 8, Xmm},
    {"avx", 1, 0, Ecx, 28, Ymm},
    {"avx2", 7, 0, Ebx, 5, Ymm},
    {"fma", 1, 0, Ecx, 12, Ymm},
    {"f16c", 1, 0, Ecx, 29, Ymm},
    {"fma4", extended, 0, Ecx, 16, Ymm},
    {"xop", extended, 0, Ecx, 11, Ymm},
    {"avxvnni", 7, 1, Eax, 4, Ymm},
    {"avx512f", 7, 0, Ebx, 16, Zmm},
    {"avx512dq", 7, 0, Ebx, 17, Zmm},
    {"avx512cd", 7, 0, Ebx, 28, Zmm},
    {"avx512bw", 7, 0, Ebx, 30, Zmm},
    {"avx512vl", 7, 0, Ebx, 31, Zmm},
    {"avx512ifma", 7, 0, Ebx, 21, Zmm},
    {"avx512vbmi", 7, 0, Ecx, 1, Zmm},
    {"avx512vbmi2", 7, 0, Ecx, 6, Zmm},
    {"avx512vnni", 7, 0, Ecx, 11, Zmm},
    {"avx512bitalg", 7, 0, Ecx, 12, Zmm},
    {"avx512vpopcntdq", 7, 0, Ecx, 14, Zmm},
    {"avx512bf16", 7, 1, Eax, 5, Zmm},
    {"avx512fp16", 7, 0, Edx, 23, Zmm},
    {"avx512vp2intersect", 7, 0, Edx, 8, Zmm},
    {"amx-bf16", 7, 0, Edx, 22, Tmm},
});

#ifdef _MSC_VER
bool cpuidBit(unsigned leaf, unsigned subleaf, Register where, unsigned bit) {
  std::array<int, 4> r{};
  __cpuid(r.data(), static_cast<int>(leaf & 0x80000000));
  if (static_cast<unsigned>(r[Eax]) < leaf)
    return false;
  __cpuidex(r.data(), static_cast<int>(leaf), static_cast<int>(subleaf));
  return ((r[where] >> bit) & 1) != 0;
}

#ifdef __clang__
[[gnu::target("xsave")]]
#endif
unsigned readXcr0() {
  return static_cast<unsigned>(_xgetbv(0));
}
#else
bool cpuidBit(unsigned leaf, unsigned subleaf, Register where, unsigned bit) {
  std::array<unsigned, 4> r{};
  return __get_cpuid_count(leaf, subleaf, &r[Eax], &r[Ebx], &r[Ecx], &r[Edx]) != 0 &&
         ((r[where] >> bit) & 1) != 0;
}

unsigned readXcr0() {
  unsigned low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}
#endif

bool isPresent(const Feature &feature) {
  constexpr unsigned osxsave = 27;
  static const unsigned savedState = cpuidBit(1, 0, Ecx, osxsave) ? readXcr0() : 0;
  return (savedState & feature.state) == feature.state &&
         cpuidBit(feature.leaf, feature.subleaf, feature.where, feature.bit) &&
         (feature.state != Tmm || enableMatrixRegisters());
}

constexpr uint64_t kernelMode = _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | /*denormals are zero*/ 0x40;
uint64_t floatMode() { return _mm_getcsr(); }
void setFloatMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }

#elif defined(__aarch64__)

struct Feature {
  const char *name;
};

constexpr auto features = std::to_array<Feature>({{"fp-armv8"}, {"neon"}});
bool isPresent(const Feature &) { return true; } // Every system requires both.

constexpr uint64_t kernelMode = uint64_t{1} << 24; // FPCR.FZ
uint64_t floatMode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void setFloatMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }

#elif defined(__wasm__)

struct Feature {
  const char *name;
};

constexpr auto features = std::to_array<Feature>({{"relaxed-simd"}});
bool isPresent(const Feature &) { return true; } // Or the module would not have loaded.

constexpr uint64_t kernelMode = 0;
uint64_t floatMode() { return 0; }
void setFloatMode(uint64_t) {}

#else
#error "the gradc runtime supports x86-64, AArch64 and WebAssembly"
#endif

constexpr auto featureNames = [] {
  std::array<const char *, features.size() + 1> names{};
  std::ranges::transform(features, names.begin(), &Feature::name);
  return names;
}();

void appendName(std::string &list, std::string_view name) {
  list += concat(list.empty() ? "" : ", ", name);
}

std::vector<std::string_view> splitNames(const char *list) {
  std::vector<std::string_view> names;
  std::string_view rest = list == nullptr ? "" : list;
  while (!rest.empty()) {
    names.push_back(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(names.back().size() + 1, rest.size()));
  }
  return names;
}

const Feature *featureNamed(std::string_view name) {
  for (const Feature &feature : features)
    if (feature.name == name)
      return &feature;
  return nullptr;
}

bool canRun(const gradc_program &program) {
  return std::ranges::all_of(splitNames(program.cpu_features), [](std::string_view name) {
    const Feature *feature = featureNamed(name);
    return feature != nullptr && isPresent(*feature);
  });
}

} // namespace

const char *const *checkableCpuFeatures() { return featureNames.data(); }

Program bestVariant(Program program) {
  while (program->upgrade != nullptr && canRun(*program->upgrade))
    program = Program(program->upgrade);
  return program;
}

void requireCpuFeatures(const Program &program) {
  std::string missing;
  for (const std::string_view name : splitNames(program->cpu_features)) {
    const Feature *feature = featureNamed(name);
    if (feature == nullptr)
      fail(GRADC_INCOMPATIBLE, "program '", program->name, "' needs the CPU feature '", name,
           "', which this runtime cannot check: link a newer runtime, or compile with --cpu");
    if (!isPresent(*feature))
      appendName(missing, name);
  }
  if (missing.empty())
    return;

  std::string present;
  for (const Feature &feature : features)
    if (isPresent(feature))
      appendName(present, feature.name);
  fail(GRADC_INCOMPATIBLE, "program '", program->name, "' needs ", missing,
       ", and this CPU has only ", present, ": compile it on this machine, or with --cpu");
}

KernelFloatMode::KernelFloatMode() : callerMode(floatMode()) { setFloatMode(kernelMode); }

KernelFloatMode::~KernelFloatMode() { setFloatMode(callerMode); }

} // namespace gradc::rt
