// Folders that several processes share, and that go when nobody needs them.
#pragma once

#include <filesystem>
#include <memory>

namespace gradc::tools {

/// Waits for the lock. Null if the folder does not exist or cannot be locked.
std::shared_ptr<void> lockFolder(const std::filesystem::path &folder);

/// Keeps the folders that were used last, within `maxFolders` and 4 GiB. A locked one stays.
void evictOldFolders(const std::filesystem::path &cache, size_t maxFolders);

/// Making one removes those that killed runs left behind.
class TemporaryFolder {
public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  const std::string &path() const { return folder; }

private:
  std::string folder;
};

} // namespace gradc::tools
