#pragma once

#include "support/Hash.h"

#include <algorithm>
#include <array>

namespace gradc::rt {

/// Tells one weight's bytes from another's, as docs/formats.md defines. Its four lanes do not wait
/// for each other, so it keeps up with the memory where one Hash would not.
class Digest {
public:
  Digest &add(Bytes bytes) {
    while (!bytes.empty()) {
      if (pendingCount == 0)
        bytes = addStripes(bytes);
      const size_t count = std::min(bytes.size(), stripeBytes - pendingCount);
      std::copy_n(bytes.begin(), count, pending.begin() + pendingCount);
      bytes = bytes.subspan(count);
      pendingCount = (pendingCount + count) % stripeBytes;
      if (count != 0 && pendingCount == 0)
        addStripes(pending);
    }
    return *this;
  }

  /// Never 0.
  uint64_t value() const {
    return Hash()
               .add(std::as_bytes(std::span(lanes)))
               .add(Bytes(pending).first(pendingCount))
               .value() |
           1;
  }

private:
  static constexpr size_t stripeBytes = 32;

  /// Returns what is left over.
  Bytes addStripes(Bytes bytes) {
    auto [a, b, c, d] = lanes;
    for (; bytes.size() >= stripeBytes; bytes = bytes.subspan(stripeBytes)) {
      a = Hash::round(a, load<uint64_t>(&bytes[0]));
      b = Hash::round(b, load<uint64_t>(&bytes[8]));
      c = Hash::round(c, load<uint64_t>(&bytes[16]));
      d = Hash::round(d, load<uint64_t>(&bytes[24]));
    }
    lanes = {a, b, c, d};
    return bytes;
  }

  std::array<uint64_t, 4> lanes{1, 1, 1, 1};
  std::array<std::byte, stripeBytes> pending{};
  size_t pendingCount = 0;
};

} // namespace gradc::rt
