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

class Pictures;

/// Selects the random changes to the samples of one epoch.
struct Variation {
  uint64_t seed = 0;
  int64_t epoch = 0;
  bool operator==(const Variation &) const = default;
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
  /// For samples of different lengths: where each starts in `data`, and where the last ends, in
  /// places of axis 1. They read as if filled up to `shape` with `padding`.
  std::shared_ptr<const std::vector<int64_t>> starts;
  int64_t padding = 0;
  /// Whether it is made from another, and so is not the user's.
  bool isDerived = false;
  /// Makes the samples, in place of `data`.
  std::shared_ptr<Pictures> pictures;

  int64_t lengthOf(int64_t sample) const { return (*starts)[sample + 1] - (*starts)[sample]; }
  /// Writes elements [first, first + count), counted in row-major order, as `to`. Floats may be
  /// rounded. Any other change of value is an error.
  void read(size_t first, size_t count, gradc_type to, std::byte *out) const;
  Buffer toBuffer(gradc_type to) const;
  /// The elements that are stored, without any padding.
  Array stored() const;

private:
  void readPadded(size_t first, size_t count, gradc_type to, std::byte *out) const;
};

void writeSafetensors(const std::string &path, const std::map<std::string, Buffer> &tensors);

} // namespace gradc::data
