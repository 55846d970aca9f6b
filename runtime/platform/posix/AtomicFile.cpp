#include "runtime/platform/Files.h"

#include <cerrno>
#include <csignal>
#include <ctime>
#include <fcntl.h>
#include <filesystem>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gradc::rt {
namespace {

int descriptorOf(const Handle &file) { return static_cast<int>(file.native); }

std::string folderOf(const std::string &path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

bool isFileAt(const Handle &file, const std::string &path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptorOf(file), &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// A writer locks its temporary file, so one without a lock is what a killed process left.
void removeIfAbandoned(const std::string &path) {
#ifdef __EMSCRIPTEN__
  // Its locks always succeed, so only age tells.
  constexpr time_t hour = 3600;
  if (struct stat left{}; lstat(path.c_str(), &left) == 0 && left.st_mtime < time(nullptr) - hour)
    unlink(path.c_str());
#else
  const Handle file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (file.isOpen() && flock(descriptorOf(file), LOCK_EX | LOCK_NB) == 0 && isFileAt(file, path))
    unlink(path.c_str());
#endif
}

/// A file with no name leaves nothing behind if the process is killed. /proc names it later.
Handle createUnnamed(const std::string &folder) {
#if defined(__linux__) && !defined(__ANDROID__) // Android's applications may make no links.
  if (access("/proc/self/fd", X_OK) == 0)
    return Handle(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
#endif
  return Handle();
}

/// Holds back this thread's signals while it exists.
class BlockedSignals {
public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &earlier);
  }
  BlockedSignals(const BlockedSignals &) = delete;
  BlockedSignals &operator=(const BlockedSignals &) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &earlier, nullptr); }

private:
  sigset_t earlier{};
};

/// `create` says whether it could give the file a name. Empty if it never can.
std::string takeTemporaryName(const std::string &target, const auto &create) {
  for (int attempt = 0;; ++attempt) {
    std::string name = concat(folderOf(target), "/", AtomicFile::temporaryStem, attempt);
    removeIfAbandoned(name);
    if (create(name))
      return name;
    if (errno != EEXIST)
      return "";
  }
}

bool createLocked(Handle &file, const std::string &name) {
  file = Handle();
  file.native = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (!file.isOpen())
    return false;
  flock(descriptorOf(file), LOCK_EX);
  // Another writer may have taken it for abandoned before it was locked.
  const bool isStillThere = isFileAt(file, name);
  errno = EEXIST;
  return isStillThere;
}

} // namespace

AtomicFile::AtomicFile(std::string destination) : path(std::move(destination)), target(path) {
  struct stat existing{};
  const bool replaces = stat(path.c_str(), &existing) == 0;
  if (path.empty() || (replaces && !S_ISREG(existing.st_mode)))
    fail(GRADC_IO_ERROR, "cannot write '", path, "': it is not a regular file");
  if (replaces)
    target = std::filesystem::canonical(path);

  file = createUnnamed(folderOf(target));
  if (file.isOpen()) {
    flock(descriptorOf(file), LOCK_EX);
  } else {
    temporary = takeTemporaryName(
        target, [&](const std::string &name) { return createLocked(file, name); });
    if (temporary.empty())
      failToWrite();
  }
  if (replaces)
    fchmod(descriptorOf(file), existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (!temporary.empty())
    unlink(temporary.c_str());
}

void AtomicFile::commit() {
  flush();
  {
    const BlockedSignals blocked;
    const std::string unnamed = concat("/proc/self/fd/", file.native);
    if (temporary.empty())
      temporary = takeTemporaryName(target, [&](const std::string &name) {
        return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
      });
    if (temporary.empty() || rename(temporary.c_str(), target.c_str()) != 0)
      failToWrite();
    temporary.clear();
  }
  flock(descriptorOf(file), LOCK_UN);

  // The new name survives a power cut only once the folder is on disk too.
  if (const Handle folder(open(folderOf(target).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
      folder.isOpen())
    folder.flush();
}

} // namespace gradc::rt
