#include "support/Elements.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gradc::rt {
namespace {

constexpr auto types = std::to_array<TypeSpelling>({
    {GRADC_FLOAT32, "float32", "F32", 1},
    {GRADC_INT64, "int64", "I64", 7},
    {GRADC_FLOAT64, "float64", "F64", 11},
    {GRADC_FLOAT16, "float16", "F16", 10},
    {GRADC_BFLOAT16, "bfloat16", "BF16", 16},
    {GRADC_INT8, "int8", "I8", 3},
    {GRADC_INT16, "int16", "I16", 5},
    {GRADC_INT32, "int32", "I32", 6},
    {GRADC_UINT8, "uint8", "U8", 2},
    {GRADC_UINT16, "uint16", "U16", 4},
    {GRADC_UINT32, "uint32", "U32", 12},
    {GRADC_UINT64, "uint64", "U64", 13},
    {GRADC_BOOL, "bool", "BOOL", 9},
});

/// A 16-bit IEEE format: a sign, then the exponent, then `fractionBits`.
class HalfFormat {
public:
  explicit HalfFormat(gradc_type type)
      : fractionBits(type == GRADC_FLOAT16 ? 10 : 7), one(1 << fractionBits),
        infinity(0x8000 - one), minExponent(2 - (1 << (14 - fractionBits))) {}

  double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int binade = std::max((magnitude >> fractionBits) - 1, 0);
    double value = std::ldexp(magnitude - (binade * one), binade + minExponent - fractionBits);
    if (magnitude >= infinity)
      value = magnitude == infinity ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -value : value;
  }

  uint16_t encode(double value) const {
    int magnitude = std::isnan(value) ? 0x7fff : infinity;
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), minExponent);
      // A significand that rounds up to 2 carries into the exponent, as it should.
      const double significand =
          std::nearbyint(std::ldexp(std::abs(value), fractionBits - exponent));
      magnitude =
          std::min(((exponent - minExponent) * one) + static_cast<int>(significand), infinity);
    }
    return static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }

private:
  int fractionBits;
  int one;
  int infinity;
  int minExponent;
};

} // namespace

std::span<const TypeSpelling> allTypes() { return types; }

const TypeSpelling &spelling(gradc_type type) {
  for (const TypeSpelling &known : types)
    if (known.type == type)
      return known;
  fail(GRADC_INVALID_ARGUMENT, "unknown element type ", static_cast<int>(type));
}

std::optional<gradc_type> findType(int64_t code, int64_t bits) {
  for (const TypeSpelling &known : types)
    if (typeCode(known.type) == code && (known.type & 0xff) == bits)
      return known.type;
  return std::nullopt;
}

size_t elementCount(Shape shape) {
  size_t count = 1;
  for (const int64_t extent : shape)
    count *= extent;
  return count;
}

std::optional<size_t> checkedBytes(gradc_type type, Shape shape) {
  // Zeros are passed over, so that no part of an empty shape overflows either.
  uint64_t room = addressableBytes / std::max<size_t>(elementBytes(type), 1);
  for (const int64_t extent : shape) {
    room /= std::max<int64_t>(extent, 1);
    if (extent < 0 || room == 0)
      return std::nullopt;
  }
  return elementCount(shape) * elementBytes(type);
}

double loadFloat(gradc_type type, const std::byte *from) {
  if (type == GRADC_FLOAT32)
    return load<float>(from);
  if (type == GRADC_FLOAT64)
    return load<double>(from);
  return HalfFormat(type).decode(load<uint16_t>(from));
}

void storeFloat(gradc_type type, std::byte *to, double value) {
  if (type == GRADC_FLOAT32)
    store(to, static_cast<float>(value));
  else if (type == GRADC_FLOAT64)
    store(to, value);
  else
    store(to, HalfFormat(type).encode(value));
}

void convertFloats(gradc_type toType, std::byte *to, gradc_type fromType, const std::byte *from,
                   size_t count, double scale) {
  if (toType == fromType && scale == 1) {
    if (to != from)
      std::copy_n(from, count * elementBytes(toType), to);
    return;
  }
  for (size_t i = 0; i < count; ++i)
    storeFloat(toType, to + (i * elementBytes(toType)),
               scale * loadFloat(fromType, from + (i * elementBytes(fromType))));
}

bool allFinite(gradc_type type, Bytes data) {
  if (!isFloat(type))
    return true;
  if (type == GRADC_FLOAT32) { // Without a branch, so that it keeps up with the memory.
    constexpr uint64_t exponents = 0x7f800000'7f800000, carries = 0x80000000'80000000;
    uint64_t seen = 0;
    for (; data.size() >= sizeof(seen); data = data.subspan(sizeof(seen)))
      seen |= (load<uint64_t>(data.data()) & exponents) + (carries - exponents);
    if ((seen & carries) != 0)
      return false;
  }
  for (size_t at = 0; at < data.size(); at += elementBytes(type))
    if (!std::isfinite(loadFloat(type, &data[at])))
      return false;
  return true;
}

} // namespace gradc::rt
