// What the translator's libraries and the stand-in driver agree on.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradc::emulator {

enum class Register : int32_t { Thread, Block, Threads, Blocks };
enum class Shuffle : int32_t { Butterfly, Index, Up, Down };
enum class Space : int32_t { Generic = 0, Global = 1, Shared = 3 };

/// The instructions that a whole warp runs together on matrices.
enum class MatrixOp : int32_t { Load, LoadTransposed, MultiplyBfloat16, MultiplyTf32 };

constexpr int mostMatrixWords = 10;

/// What a kernel calls in place of the hardware. A `site` numbers an instruction in its kernel.
struct Hooks {
  int32_t (*read)(Register);
  /// Returns where the host keeps these bytes.
  void *(*access)(int32_t site, uint64_t address, uint64_t bytes, uint64_t alignment, Space,
                  int32_t writes);
  int32_t (*shuffle)(int32_t site, Shuffle, uint32_t members, int32_t value, int32_t lane,
                     int32_t clamp);
  void (*barrier)(int32_t site, int32_t number);
  void (*assume)(int32_t holds);
  /// Replaces a lane's operands, or the row that it names, with its four results.
  void (*matrix)(int32_t site, MatrixOp, uint32_t *words);
  /// Of 16 bytes, from global to shared memory.
  void (*startCopy)(int32_t site, uint64_t to, uint64_t from);
  void (*awaitCopies)();
};

struct SharedVariable {
  uint64_t address;
  uint64_t bytes; // or 0 for as many as the launch asks for
};

/// Shared variables lie far apart, at addresses that no host has, so each has bounds of its own.
constexpr uint64_t sharedSpace = 0x5a00'0000'0000'0000;
constexpr uint64_t sharedAddress(uint64_t index) {
  return sharedSpace + (index << 32) + (1U << 31);
}
constexpr uint64_t sharedIndex(uint64_t address) { return (address - sharedSpace) >> 32; }

struct Kernel {
  const char *name; // null after the last
  void (*run)(const int64_t *parameters);
  int64_t parameterCount;
  int64_t siteCount;
  int64_t waits; // it has a barrier or a shuffle
  int64_t maxThreads;
  int64_t requiredThreads; // or 0
  int64_t sharedCount;
  const SharedVariable *shared;
};

constexpr const char *hooksSymbol = "gradc_emulated_hooks";
constexpr const char *kernelsSymbol = "gradc_emulated_kernels";

/// The file that stands for this PTX, by its FNV-1a hash.
inline std::string libraryName(std::string_view ptx) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : ptx)
    hash = (hash ^ byte) * 0x100000001b3;
  return std::to_string(hash) + ".so";
}

} // namespace gradc::emulator
