#pragma once

#include "support/Elements.h"

namespace gradc::rt {

/// A 64-bit hash of a stream, defined in docs/formats.md. It detects accidents, not attacks: each
/// round is invertible, so a change within any one word always changes the result.
class Hash {
public:
  Hash &add(Bytes bytes) {
    for (; !bytes.empty() && length % 8 != 0; bytes = bytes.subspan(1))
      addByte(bytes[0]);
    for (; bytes.size() >= 8; bytes = bytes.subspan(8), length += 8)
      state = round(state, load<uint64_t>(bytes.data()));
    for (const std::byte byte : bytes)
      addByte(byte);
    return *this;
  }

  /// Adds the text and a zero byte.
  Hash &add(std::string_view text) {
    add(asBytes(text));
    addByte(std::byte{0});
    return *this;
  }

  uint64_t value() const { return round(round(state, pending), length); }

  static uint64_t round(uint64_t state, uint64_t word) {
    return std::rotl((state ^ word) * 0x9e3779b97f4a7c15, 29);
  }

private:
  void addByte(std::byte byte) {
    pending |= static_cast<uint64_t>(byte) << (8 * (length % 8));
    if (++length % 8 == 0) {
      state = round(state, pending);
      pending = 0;
    }
  }

  uint64_t state = 1;
  uint64_t pending = 0;
  uint64_t length = 0;
};

} // namespace gradc::rt
