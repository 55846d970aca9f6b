#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace llvm {
class TargetMachine;
}

namespace gradc::codegen::cpu {

/// An object needs this feature only if one of its kernels multiplies matrices.
constexpr const char *matrixFeature = "amx-bf16";

/// A processor, and all that the kernel generators know of it.
struct Target {
  /// Empty arguments mean this machine. `cpu` may be a list with commas, or `portable`. Throws
  /// gradc::Error for what is not supported.
  static Target find(std::string triple, std::string cpu);

  std::unique_ptr<llvm::TargetMachine> createMachine() const;
  /// The features as LLVM takes them: `+avx2,+fma`.
  std::string featureFlags() const;
  /// This processor and its upgrades, as `--cpu` takes them.
  std::string cpuList() const;

  std::string triple;
  /// Code is tuned for `cpu`, but uses only `baseline` and `features`, which the runtime can check.
  std::string cpu;
  std::string baseline;
  std::vector<std::string> features;
  /// The processors that the object has further variants for, each with more features than the
  /// last.
  std::vector<Target> upgrades;

  int64_t pointerBytes = 8;
  int64_t vectorBytes = 16;
  int64_t vectorRegisters = 16;
  /// The first level's cache for data.
  int64_t nearCacheBytes = int64_t{32} * 1024;
  /// The largest cache that a core has to itself.
  int64_t cacheBytes = int64_t{512} * 1024;
  /// One instruction adds two products of bfloat16 to each lane of float32.
  bool multipliesPairs = false;
  /// One instruction multiplies whole matrices of those pairs.
  bool multipliesMatrices = false;
  /// It has instructions between float16 and float32, and to round to a whole number.
  bool convertsHalves = true;
  bool rounds = true;
  /// It has instructions that fetch ahead, and that store past the caches.
  bool steersCaches = true;
  /// The runtime can make it treat denormals as zero.
  bool flushesDenormals = true;
};

} // namespace gradc::codegen::cpu
