#include "train/feed/FeatureStore.h"

#include <algorithm>

namespace gradc::train {

std::optional<size_t> FeatureStore::add(std::span<const std::byte> bytes) {
  if (usedBytes + bytes.size() > mostBytes)
    return std::nullopt;
  if (!file && usedBytes + bytes.size() <= memoryBytes) {
    inMemory.emplace_back(bytes.begin(), bytes.end());
  } else {
    if (!file) {
      file = ScratchFile::make();
      mostBytes = std::min(mostBytes, usedBytes + (file ? file->freeBytes() / 2 : 0));
    }
    if (!file || usedBytes + bytes.size() > mostBytes || !file->write(fileBytes, bytes)) {
      mostBytes = usedBytes;
      return std::nullopt;
    }
    onDisk.push_back(fileBytes);
    fileBytes += bytes.size();
  }
  usedBytes += bytes.size();
  return inMemory.size() + onDisk.size() - 1;
}

bool FeatureStore::read(size_t number, std::span<std::byte> bytes) const {
  if (number >= inMemory.size())
    return file->read(onDisk[number - inMemory.size()], bytes);
  std::ranges::copy(inMemory[number], bytes.begin());
  return true;
}

} // namespace gradc::train
