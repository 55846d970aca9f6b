#include "runtime/platform/UserFiles.h"

#include "runtime/platform/Process.h"
#include "support/Hash.h"

#include <fcntl.h>
#include <random>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

#ifdef __linux__
#include <sys/xattr.h>
#endif

namespace gradc::rt {

namespace fs = std::filesystem;

bool canWrite(const fs::path &path) { return access(path.c_str(), W_OK) == 0; }

fs::path userCacheFolder() {
  if (fs::path chosen = environmentVariable("XDG_CACHE_HOME"); !chosen.empty())
    return chosen;
  const fs::path home = environmentVariable("HOME");
#ifdef __APPLE__
  return home.empty() ? home : home / "Library/Caches";
#else
  return home.empty() ? home : home / ".cache";
#endif
}

bool ensurePrivateFolder(const fs::path &folder) {
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 && canWrite(folder);
}

bool setAttribute(const std::string &path, const char *name, std::string_view value) {
#ifdef __linux__
  return setxattr(path.c_str(), name, value.data(), value.size(), 0) == 0;
#else
  return false;
#endif
}

std::optional<std::string> attributeOf(const std::string &path, const char *name) {
#ifdef __linux__
  std::array<char, 256> value{};
  if (const ssize_t size = getxattr(path.c_str(), name, value.data(), value.size()); size >= 0)
    return std::string(value.data(), size);
#endif
  return std::nullopt;
}

/// The lock is on one byte of the folder. A folder takes only shared locks, so each caller sets its
/// own and then looks for another.
std::optional<std::shared_ptr<void>> lockName(const fs::path &path) {
  const auto byte = static_cast<off_t>(Hash().add(path.filename().string()).value() >> 2);
  for (int attempt = 0; attempt < 4; ++attempt) {
    if (attempt != 0) // Two that start together see each other.
      std::this_thread::sleep_for(std::chrono::milliseconds(std::random_device()() % 20));
    const int folder = open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
      return nullptr;
    auto lock = std::make_shared<Handle>(folder);
    struct flock own{};
    own.l_type = F_RDLCK;
    own.l_whence = SEEK_SET;
    own.l_start = byte;
    own.l_len = 1;
    struct flock other = own;
    other.l_type = F_WRLCK;
    if (fcntl(folder, F_OFD_SETLK, &own) != 0 || fcntl(folder, F_OFD_GETLK, &other) != 0 ||
        other.l_type == F_UNLCK)
      return lock;
  }
  return std::nullopt;
}

std::shared_ptr<const Scratch> makeScratch(const fs::path &folder,
                                           const std::function<bool(const std::string &)> &fill) {
  std::string own = folder / "gradc-XXXXXX";
  if (mkdtemp(own.data()) == nullptr)
    return nullptr;
  const std::shared_ptr<void> remover(nullptr, [own](void *) {
    std::error_code ignored;
    fs::remove_all(own, ignored);
  });
  const std::string name = own + "/file";
  if (fill && !fill(name))
    return nullptr;
  Handle file(open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file.isOpen())
    return nullptr;
#ifdef __EMSCRIPTEN__
  // It opens a file only by its name, which therefore has to stay.
  return {new Scratch{std::move(file), name}, [remover](const Scratch *ended) { delete ended; }};
#else
#ifdef __APPLE__
  std::string again = concat("/dev/fd/", file.native);
#else
  std::string again = concat("/proc/self/fd/", file.native);
#endif
  return std::make_shared<Scratch>(Scratch{std::move(file), std::move(again)});
#endif
}

} // namespace gradc::rt
