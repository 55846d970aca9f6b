#include "runtime/trainer/StoredTensor.h"
#include "support/Hash.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gradc::rt {
namespace {

uint16_t encode(gradc_type type, double value) {
  uint16_t bits = 0;
  storeFloat(type, reinterpret_cast<std::byte *>(&bits), value);
  return bits;
}

double decode(gradc_type type, uint16_t bits) {
  return loadFloat(type, reinterpret_cast<const std::byte *>(&bits));
}

TEST(Elements, HalvesRoundTripAndRoundToEven) {
  for (const gradc_type type : {GRADC_FLOAT16, GRADC_BFLOAT16}) {
    for (uint16_t bits = 0; std::isfinite(decode(type, bits + 1)); ++bits) {
      ASSERT_EQ(encode(type, -decode(type, bits)), bits | 0x8000);
      ASSERT_EQ(encode(type, (decode(type, bits) + decode(type, bits + 1)) / 2), bits + (bits & 1));
    }
    EXPECT_TRUE(std::isnan(decode(type, encode(type, NAN))));
    EXPECT_EQ(decode(type, encode(type, 1e300)), INFINITY);
  }
  EXPECT_EQ(decode(GRADC_FLOAT16, 0x7bff), 65504);
  EXPECT_EQ(decode(GRADC_FLOAT16, 1), std::ldexp(1, -24));
  EXPECT_EQ(decode(GRADC_BFLOAT16, 0x4049), std::bit_cast<float>(0x40490000));
}

TEST(Elements, HashDoesNotDependOnHowTheStreamIsCut) {
  const Bytes bytes = asBytes("a stream of more than three words");
  for (size_t cut = 0; cut <= bytes.size(); ++cut)
    EXPECT_EQ(Hash().add(bytes.first(cut)).add(bytes.subspan(cut)).value(),
              Hash().add(bytes).value());
}

TEST(Elements, EveryStorageOrderPutsElementsWhereTheAbiSays) {
  const std::array<int64_t, 4> shape{7, 5, 3, 11};
  std::array<int64_t, 4> order{0, 1, 2, 3};
  std::vector<int32_t> onnx(elementCount(shape));
  std::iota(onnx.begin(), onnx.end(), 0);
  const Bytes bytes = std::as_bytes(std::span(onnx));
  for (bool more = true; more; more = std::ranges::next_permutation(order).found) {
    std::vector<int32_t> memory(onnx.size());
    const StoredTensor stored({.rank = 4, .max_shape = shape.data(), .storage_order = order.data()},
                              GRADC_INT32, memory.data(), nullptr);
    stored.write([&](size_t offset, auto piece) {
      std::copy_n(&bytes[offset], piece.size(), piece.begin());
    });
    for (const int32_t i : onnx) {
      const std::array position{i / 165, i / 33 % 5, i / 11 % 3, i % 11};
      size_t place = 0;
      for (const int64_t axis : order)
        place = (place * shape[axis]) + position[axis];
      ASSERT_EQ(memory[place], i);
    }
    stored.read([&](size_t offset, Bytes piece) {
      EXPECT_TRUE(std::ranges::equal(piece, bytes.subspan(offset)));
    });
  }
}

} // namespace
} // namespace gradc::rt
