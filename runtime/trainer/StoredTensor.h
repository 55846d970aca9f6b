#pragma once

#include "runtime/program/Device.h"

#include <functional>
#include <vector>

namespace gradc::rt {

class WeightFile;

/// A parameter, gradient or moment in the layout that the compiler chose, as seen in ONNX's.
/// It is read and written in pieces, so no weight is ever resident twice.
class StoredTensor {
public:
  StoredTensor(const gradc_abi_tensor &tensor, gradc_type type, void *data, Device *device);
  /// One that lies in a mapped file in ONNX's layout, and is only read.
  StoredTensor(const gradc_abi_tensor &tensor, const std::byte *data, const WeightFile &file);

  /// Hands out all the bytes in order, each piece with its offset.
  void read(const std::function<void(size_t offset, Bytes piece)> &use) const;
  /// Has `fill` supply all the bytes in order.
  void write(const std::function<void(size_t offset, std::span<std::byte> piece)> &fill) const;

  size_t bytes() const { return elementCount(shape) * elementBytes(type); }
  /// In the stored order.
  Bytes raw() const;

  const gradc_type type;
  const Shape shape;

private:
  const int64_t *storageOrder = nullptr;
  std::byte *data;
  Device *device = nullptr;
  const WeightFile *file = nullptr;
};

} // namespace gradc::rt
