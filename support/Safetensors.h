#pragma once

#include "runtime/platform/Files.h"

#include <map>
#include <vector>

namespace gradc::rt {

using Metadata = std::map<std::string, std::string, std::less<>>;

struct TensorHeader {
  std::string name;
  gradc_type type = GRADC_FLOAT32;
  std::vector<int64_t> shape;

  size_t bytes() const { return elementCount(shape) * elementBytes(type); }
};

struct FileTensor : TensorHeader {
  Bytes data; ///< May have any alignment.
};

/// A checked view of a safetensors file.
struct Safetensors {
  explicit Safetensors(const Source &source);

  const FileTensor *find(std::string_view name) const;

  std::vector<FileTensor> tensors; ///< Sorted by name.
  Metadata metadata;
};

/// All that comes before the data of these tensors, which follows in this order.
std::string safetensorsHeader(std::span<const TensorHeader> tensors, const Metadata &metadata);

/// The order that keeps the data of every tensor aligned.
inline bool widerFirst(const TensorHeader &a, const TensorHeader &b) {
  return elementBytes(a.type) == elementBytes(b.type) ? a.name < b.name
                                                      : elementBytes(a.type) > elementBytes(b.type);
}

bool isUtf8(std::string_view text);

} // namespace gradc::rt
