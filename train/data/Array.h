#pragma once

#include "support/Safetensors.h"

#include <memory>

namespace gradc::data {

using rt::Bytes;
using rt::Shape;

/// A dense tensor in memory.
struct Buffer {
  Buffer() = default;
  Buffer(gradc_type type, Shape shape) : type(type) { resize(shape); }

  void resize(Shape extents);
  DLTensor view() const {
    return gradc_tensor(bytes.data(), type, static_cast<int>(shape.size()), shape.data());
  }

  gradc_type type = GRADC_FLOAT32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;
};

/// A tensor as a file holds it. Elements are converted only as they are read, so a mapped file may
/// be larger than memory.
struct Array {
  std::string label; ///< What messages call it.
  gradc_type type = GRADC_FLOAT32;
  std::vector<int64_t> shape;
  bool bigEndian = false;
  bool columnMajor = false;
  Bytes data;
  std::shared_ptr<const void> owner;

  /// Writes elements [first, first + count), counted in row-major order, as `to`. Floats may be
  /// rounded. Any other change of value is an error.
  void read(size_t first, size_t count, gradc_type to, std::byte *out) const;
  Buffer toBuffer(gradc_type to) const;
};

void writeSafetensors(const std::string &path, const std::map<std::string, Buffer> &tensors);

} // namespace gradc::data
