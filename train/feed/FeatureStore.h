// Bytes that a run keeps until it ends: the first in memory, and the rest on a disk.
#pragma once

#include "runtime/platform/UserFiles.h"

#include <vector>

namespace gradc::train {

class FeatureStore {
public:
  static constexpr auto defaultBytes =
      static_cast<size_t>(std::min<uint64_t>(8'000'000'000, rt::addressableBytes));
  static constexpr size_t defaultMemoryBytes = 128'000'000;

  /// It takes no more than half of what is free on the disk.
  FeatureStore(size_t mostBytes, size_t memoryBytes)
      : memoryBytes(memoryBytes), mostBytes(mostBytes) {}

  /// Returns the number to read them by, or nothing if there is no room.
  std::optional<size_t> add(std::span<const std::byte> bytes);
  /// Returns whether it could.
  bool read(size_t number, std::span<std::byte> bytes) const;
  size_t limit() const { return mostBytes; }

  const size_t memoryBytes;

private:
  size_t mostBytes;
  size_t usedBytes = 0;
  std::vector<std::vector<std::byte>> inMemory;
  /// Those that follow, by their offsets.
  std::vector<size_t> onDisk;
  size_t fileBytes = 0;
  std::shared_ptr<const rt::Scratch> scratch;
};

} // namespace gradc::train
