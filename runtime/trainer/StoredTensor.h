#pragma once

#include "runtime/program/Device.h"

#include <functional>
#include <vector>

namespace gradc::rt {

/// A parameter, gradient or moment in the layout that the compiler chose, as seen in ONNX's.
/// It is read and written in pieces of a few megabytes, so no weight is ever resident twice.
class StoredTensor {
public:
  StoredTensor(const gradc_abi_tensor &tensor, gradc_type type, void *data, Device *device);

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
  enum class Direction : uint8_t { Read, Write };
  void transfer(Direction direction,
                const std::function<void(size_t, std::span<std::byte>)> &visit) const;

  const int64_t *storageOrder;
  std::byte *data;
  Device *device;
};

} // namespace gradc::rt
