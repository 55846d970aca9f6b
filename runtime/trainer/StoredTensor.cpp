#include "runtime/trainer/StoredTensor.h"

#include "runtime/trainer/WeightFile.h"
#include "support/Layout.h"

namespace gradc::rt {

StoredTensor::StoredTensor(const gradc_abi_tensor &tensor, gradc_type type, void *data,
                           Device *device)
    : type(type), shape(maxShape(tensor)), storageOrder(tensor.storage_order),
      data(static_cast<std::byte *>(data)), device(device) {}

StoredTensor::StoredTensor(const gradc_abi_tensor &tensor, const std::byte *data,
                           const WeightFile &file)
    : type(typeOf(tensor)), shape(maxShape(tensor)), data(const_cast<std::byte *>(data)),
      file(&file) {}

Bytes StoredTensor::raw() const {
  if (device != nullptr)
    device->download(data, bytes());
  return {data, bytes()};
}

void StoredTensor::read(const std::function<void(size_t, Bytes)> &use) const {
  if (device != nullptr)
    device->download(data, bytes());
  transferPieces(Direction::Read, type, shape, storageOrder, data, [&](size_t offset, Bytes piece) {
    use(offset, piece);
    if (file != nullptr)
      file->finishReading(piece);
  });
}

void StoredTensor::write(const std::function<void(size_t, std::span<std::byte>)> &fill) const {
  transferPieces(Direction::Write, type, shape, storageOrder, data, fill);
  if (device != nullptr)
    device->upload(data, bytes());
}

} // namespace gradc::rt
