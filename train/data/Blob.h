#pragma once

#include "train/data/Array.h"

namespace gradc::data {

/// Bytes from a file. Every access is checked, and a failure names the file.
struct Blob {
  std::string label;
  Bytes bytes;
  std::shared_ptr<const void> owner;
  /// What a memory budget lets it, or a part of it, be unpacked to.
  size_t mostUnpacked = SIZE_MAX;

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    rt::fail(GRADC_INVALID_FILE, label, " ", parts...);
  }

  Bytes part(uint64_t offset, uint64_t size) const {
    if (offset > bytes.size() || size > bytes.size() - offset)
      refuse("is cut short or damaged: it has ", bytes.size(), " bytes, and should have ", size,
             " from offset ", offset);
    return bytes.subspan(offset, size);
  }

  /// A little-endian number.
  template <typename T>
  T at(uint64_t offset) const {
    return rt::load<T>(part(offset, sizeof(T)).data());
  }

  bool startsWith(std::string_view magic) const { return rt::asText(bytes).starts_with(magic); }

  /// The array whose elements fill the rest of the blob.
  Array arrayFrom(size_t offset, gradc_type type, std::vector<int64_t> shape) const {
    const auto size = rt::checkedBytes(type, shape);
    if (!size)
      refuse("is damaged: its shape ", shape, " is impossible");
    const Bytes data = part(offset, *size);
    if (offset + *size != bytes.size())
      refuse("has ", bytes.size() - offset - *size, " bytes after its array of shape ", shape);
    return {.label = label, .type = type, .shape = std::move(shape), .data = data, .owner = owner};
  }
};

} // namespace gradc::data
