#include "tools/folder/CacheFolders.h"

#include "train/Wording.h"

#include <algorithm>
#include <dirent.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <vector>

namespace gradc::tools {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t maxBytes = uintmax_t{4} << 30;

std::shared_ptr<void> takeLock(const fs::path &folder, int mode) {
  DIR *handle = opendir(folder.c_str());
  if (handle == nullptr)
    return nullptr;
  const std::shared_ptr<void> lock(handle, closedir);
  return flock(dirfd(handle), mode) == 0 ? lock : nullptr;
}

/// A run locks its folder as soon as it has made it, and only then puts files there.
void removeAbandonedFolders() {
  std::error_code ignored;
  for (const fs::path &path : fs::directory_iterator(fs::temp_directory_path(), ignored)) {
    struct stat status{};
    if (path.filename().string().starts_with("gradc-train-") && lstat(path.c_str(), &status) == 0 &&
        S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !fs::is_empty(path, ignored))
      if (const auto lock = takeLock(path, LOCK_EX | LOCK_NB))
        fs::remove_all(path, ignored);
  }
}

} // namespace

std::shared_ptr<void> lockFolder(const fs::path &folder) { return takeLock(folder, LOCK_EX); }

void evictOldFolders(const fs::path &cache, size_t maxFolders) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> folders;
  for (const fs::directory_entry &entry : fs::directory_iterator(cache, ignored))
    folders.emplace_back(entry.last_write_time(ignored), entry.path());
  std::ranges::sort(folders, std::greater());
  uintmax_t bytes = 0;
  for (size_t i = 0; i < folders.size(); ++i) {
    for (const fs::directory_entry &file : fs::directory_iterator(folders[i].second, ignored))
      bytes += file.is_regular_file(ignored) ? file.file_size(ignored) : 0;
    if (i < maxFolders && bytes <= maxBytes)
      continue;
    if (const auto lock = takeLock(folders[i].second, LOCK_EX | LOCK_NB))
      fs::remove_all(folders[i].second, ignored);
  }
}

TemporaryFolder::TemporaryFolder() : folder(fs::temp_directory_path() / "gradc-train-XXXXXX") {
  removeAbandonedFolders();
  if (mkdtemp(folder.data()) == nullptr)
    train::refuse("cannot make a folder in '", fs::temp_directory_path().string(),
                  "': ", std::generic_category().message(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

} // namespace gradc::tools
