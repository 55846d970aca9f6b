// Element types, and single elements in memory of any alignment.
#pragma once

#include "support/Failure.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

namespace gradc::rt {

/// The most that one tensor, file or trainer may have, so that sums of two do not overflow.
constexpr auto addressableBytes =
    static_cast<size_t>(std::min<uint64_t>(uint64_t{1} << 56, PTRDIFF_MAX));

static_assert(std::endian::native == std::endian::little, "every stored format is little-endian");

using Bytes = std::span<const std::byte>;

inline Bytes asBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view asText(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

struct TypeSpelling {
  gradc_type type;
  std::string_view name;
  std::string_view safetensors;
  int onnx;
};

std::span<const TypeSpelling> allTypes();
const TypeSpelling &spelling(gradc_type type);
std::optional<gradc_type> findType(int64_t code, int64_t bits);

inline std::string_view typeName(gradc_type type) { return spelling(type).name; }
inline int typeCode(gradc_type type) { return type >> 8; }
inline size_t elementBytes(gradc_type type) { return (type & 0xff) / 8; }
inline bool isFloat(gradc_type type) {
  return typeCode(type) == kDLFloat || typeCode(type) == kDLBfloat;
}

size_t elementCount(Shape shape);
/// Empty for a negative extent, or a size that no memory could hold.
std::optional<size_t> checkedBytes(gradc_type type, Shape shape);

template <typename T>
T load(const std::byte *from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void store(std::byte *to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

double loadFloat(gradc_type type, const std::byte *from);
void storeFloat(gradc_type type, std::byte *to, double value);
/// Converts between floating-point types, multiplying by `scale`. Copies any type to itself.
void convertFloats(gradc_type toType, std::byte *to, gradc_type fromType, const std::byte *from,
                   size_t count, double scale = 1);
bool allFinite(gradc_type type, Bytes data);

} // namespace gradc::rt
