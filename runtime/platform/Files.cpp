#include "runtime/platform/Files.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gradc::rt {
namespace {

std::string errorText(int error) { return std::generic_category().message(error); }

std::string folderOf(const std::string &path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

bool isFileAt(int descriptor, const std::string &path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor, &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// A writer locks its temporary file, so one without a lock is what a killed process left.
void removeIfAbandoned(const std::string &path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0)
    return;
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && isFileAt(descriptor, path))
    unlink(path.c_str());
  close(descriptor);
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

} // namespace

Source::Source(const std::string &path) : label("'" + path + "'") {
  // O_NONBLOCK, or opening a pipe would wait for its writer.
  descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    fail(GRADC_IO_ERROR, "cannot open ", label, ": ", errorText(errno));
  stamp = stampOf(descriptor);
  struct stat status{};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const size_t size = regular ? status.st_size : 0;
  void *data = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int error = errno;
  if (data == nullptr || data == MAP_FAILED)
    close(descriptor);
  if (!regular)
    fail(GRADC_IO_ERROR, "cannot read ", label, ": it is not a regular file");
  if (data == MAP_FAILED)
    fail(GRADC_IO_ERROR, "cannot map ", label, ": ", errorText(error));
  contents = {static_cast<const std::byte *>(data), size};
  mapped = size != 0;
}

Source::Source(const void *data, size_t size, std::string name)
    : contents(static_cast<const std::byte *>(data), size), label(std::move(name)) {
  if (data == nullptr && size != 0)
    fail(GRADC_INVALID_ARGUMENT, label, " is a null pointer");
}

Source::~Source() {
  if (!mapped)
    return;
  munmap(const_cast<std::byte *>(contents.data()), contents.size());
  close(descriptor);
}

std::string Source::realName() const {
  std::error_code error;
  const std::string path =
      std::filesystem::read_symlink(concat("/proc/self/fd/", descriptor), error);
  return error ? label : "'" + path + "'";
}

Source::Stamp Source::stampOf(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void Source::release(Bytes part) const {
  if (!mapped || part.empty())
    return;
  // One fault may map all of a huge page of the file.
  constexpr size_t hugePageBytes = size_t{2} << 20;
  const size_t offset = part.data() - contents.data();
  const size_t first = offset - (offset % hugePageBytes);
  const size_t end = offset + part.size() + (-(offset + part.size()) % hugePageBytes);
  madvise(const_cast<std::byte *>(contents.data()) + first, std::min(end, contents.size()) - first,
          MADV_DONTNEED);
}

void MemorySink::writeAt(size_t offset, Bytes bytes) { std::ranges::copy(bytes, buffer + offset); }

AtomicFile::AtomicFile(std::string destination) : path(std::move(destination)), target(path) {
  struct stat existing{};
  const bool replaces = stat(path.c_str(), &existing) == 0;
  if (path.empty() || (replaces && !S_ISREG(existing.st_mode)))
    fail(GRADC_IO_ERROR, "cannot write '", path, "': it is not a regular file");
  if (replaces)
    target = std::filesystem::canonical(path);

  // A file with no name leaves nothing behind if the process is killed. /proc names it later.
  if (access("/proc/self/fd", X_OK) == 0)
    descriptor = open(folderOf(target).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor >= 0)
    flock(descriptor, LOCK_EX);
  else
    takeTemporaryName([&] { return createLocked(); });
  if (replaces)
    fchmod(descriptor, existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (named)
    unlink(temporary.c_str());
  close(descriptor);
}

bool AtomicFile::createLocked() {
  descriptor = open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0)
    return false;
  flock(descriptor, LOCK_EX);
  if (isFileAt(descriptor, temporary))
    return true;
  // Another writer took it for abandoned before it was locked.
  close(descriptor);
  errno = EEXIST;
  return false;
}

/// The names are few and known, so that the next writer in this folder finds what a kill has left.
void AtomicFile::takeTemporaryName(const std::function<bool()> &create) {
  for (int attempt = 0; !named; ++attempt) {
    temporary = concat(folderOf(target), "/.gradc-partial-", attempt);
    removeIfAbandoned(temporary);
    named = create();
    if (!named && errno != EEXIST)
      failToWrite();
  }
}

void AtomicFile::failToWrite() const {
  fail(GRADC_IO_ERROR, "cannot write '", path, "': ", errorText(errno));
}

void AtomicFile::writeAt(size_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR)
      continue;
    if (written < 0)
      failToWrite();
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void AtomicFile::flush() const {
  if (fsync(descriptor) != 0)
    failToWrite();
}

void AtomicFile::commit() {
  flush();
  {
    const BlockedSignals blocked;
    takeTemporaryName([&] {
      return linkat(AT_FDCWD, concat("/proc/self/fd/", descriptor).c_str(), AT_FDCWD,
                    temporary.c_str(), AT_SYMLINK_FOLLOW) == 0;
    });
    if (rename(temporary.c_str(), target.c_str()) != 0)
      failToWrite();
    named = false;
  }
  flock(descriptor, LOCK_UN);

  // The new name survives a power cut only once the folder is on disk too.
  const int folder = open(folderOf(target).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

} // namespace gradc::rt
