#include "train/feed/FeatureStore.h"

#include "train/files/UserCache.h"

#include <algorithm>

namespace gradc::train {

std::optional<size_t> FeatureStore::add(std::span<const std::byte> bytes) {
  if (usedBytes + bytes.size() > mostBytes)
    return std::nullopt;
  if (!scratch && usedBytes + bytes.size() <= memoryBytes) {
    inMemory.emplace_back(bytes.begin(), bytes.end());
  } else {
    if (!scratch) {
      const std::filesystem::path folder = scratchFolder();
      scratch = rt::makeScratch(folder, {});
      std::error_code unknown;
      const uint64_t room = std::filesystem::space(folder, unknown).available;
      mostBytes =
          static_cast<size_t>(std::min<uint64_t>(mostBytes, usedBytes + (unknown ? 0 : room / 2)));
    }
    if (!scratch || usedBytes + bytes.size() > mostBytes ||
        !scratch->file.write(fileBytes, bytes)) {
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
    return scratch->file.read(onDisk[number - inMemory.size()], bytes);
  std::ranges::copy(inMemory[number], bytes.begin());
  return true;
}

} // namespace gradc::train
