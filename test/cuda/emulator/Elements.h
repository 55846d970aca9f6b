// How the stand-in libraries read and write floats on the device.
#pragma once

#include "Context.h"

#include <bit>
#include <cmath>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <span>

namespace gradc::emulator {

enum class Element : uint8_t { Float16, Bfloat16, Float32, Float64 };

/// Calls `use` with a value of the element's type.
auto withType(Element element, const auto &use) {
  if (element == Element::Float16)
    return use(__half{});
  if (element == Element::Bfloat16)
    return use(__nv_bfloat16{});
  return element == Element::Float32 ? use(float{}) : use(double{});
}

inline uint64_t bytesOf(Element element) {
  return withType(element, [](auto value) { return sizeof(value); });
}

inline float roundedToTf32(float value) {
  const uint32_t bits = (std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1FFFU;
  return std::isfinite(value) ? std::bit_cast<float>(bits) : value;
}

/// The bytes, once they are checked as those of a kernel's access are.
inline std::byte *touch(uint64_t address, uint64_t bytes, bool writes) {
  Memory &memory = Context::primary().memory;
  const Allocation &allocation = memory.require(address, bytes, CUDA_ERROR_ILLEGAL_ADDRESS);
  memory.clock.touch(allocation.shadow(), address - allocation.address, bytes, 0, writes);
  return allocation.at(address);
}

/// Spoils both ends of a library's workspace, since all of it would take long.
inline void claimWorkspace(uint64_t address, uint64_t bytes) {
  const uint64_t count = std::min<uint64_t>(bytes, 1024);
  if (count != 0)
    for (const uint64_t start : {address, address + bytes - count})
      std::fill_n(touch(start, count, true), count, std::byte{poison});
}

/// Elements that lie side by side.
struct Run {
  std::vector<double> read(bool asTf32 = false) const {
    std::vector<double> values(count);
    withType(element, [&]<typename Type>(Type) {
      const auto *stored = at<Type>(false);
      for (int64_t i = 0; i < count; ++i)
        values[i] =
            asTf32 ? roundedToTf32(static_cast<float>(stored[i])) : static_cast<double>(stored[i]);
    });
    return values;
  }

  void write(std::span<const double> values) const {
    withType(element, [&]<typename Type>(Type) {
      std::ranges::transform(values, at<Type>(true),
                             [](double value) { return static_cast<Type>(value); });
    });
  }

  template <typename Type>
  Type *at(bool writes) const {
    if (address % sizeof(Type) != 0)
      violate(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned");
    return reinterpret_cast<Type *>(touch(address, count * sizeof(Type), writes));
  }

  Element element;
  uint64_t address;
  int64_t count;
};

} // namespace gradc::emulator
