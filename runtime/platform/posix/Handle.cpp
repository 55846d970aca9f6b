#include "runtime/platform/Handle.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

#ifdef __EMSCRIPTEN__
#include <emscripten/em_js.h>

// Its fsync does nothing, also where the files are Node's.
// clang-format off
EM_JS(bool, gradc_flush_in_node, (int descriptor), {
  const real = FS.getStream(descriptor)?.nfd;
  try {
    if (real !== undefined) fs.fsyncSync(real);
  } catch {
    return false;
  }
  return true;
})
// clang-format on
#endif

namespace gradc::rt {
namespace {

/// Goes on after a call that did only a part.
bool transferAll(auto transfer, intptr_t descriptor, uint64_t offset, auto bytes) {
  constexpr size_t mostBytes = size_t{1} << 30; // Apple's systems refuse 2 GiB.
  while (!bytes.empty()) {
    const ssize_t done = transfer(static_cast<int>(descriptor), bytes.data(),
                                  std::min(bytes.size(), mostBytes), static_cast<off_t>(offset));
    if (done < 0 && errno == EINTR)
      continue;
    if (done <= 0)
      return false;
    offset += done;
    bytes = bytes.subspan(done);
  }
  return true;
}

} // namespace

std::string systemError() { return std::generic_category().message(errno); }

Handle::~Handle() {
  if (isOpen())
    close(static_cast<int>(native));
}

Handle Handle::toRead(const std::string &path) {
  // O_NONBLOCK, or opening a pipe would wait for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    fail(GRADC_IO_ERROR, "cannot open '", path, "': ", systemError());
  Handle file(descriptor);
  if (struct stat status{}; fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    fail(GRADC_IO_ERROR, "cannot read '", path, "': it is not a regular file");
  return file;
}

Handle::Stamp Handle::stamp() const {
  struct stat status{};
  fstat(static_cast<int>(native), &status);
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return {static_cast<uint64_t>(status.st_size), {time.tv_sec, time.tv_nsec}};
}

bool Handle::write(uint64_t offset, Bytes bytes) const {
  return transferAll([](auto... all) { return pwrite(all...); }, native, offset, bytes);
}

bool Handle::read(uint64_t offset, std::span<std::byte> bytes) const {
  return transferAll([](auto... all) { return pread(all...); }, native, offset, bytes);
}

bool Handle::flush() const {
#ifdef __APPLE__
  // There fsync leaves it in the drive's cache. Not every file system has this.
  if (fcntl(static_cast<int>(native), F_FULLFSYNC) == 0)
    return true;
#elif defined(__EMSCRIPTEN__)
  if (!gradc_flush_in_node(static_cast<int>(native))) {
    errno = EIO;
    return false;
  }
#endif
  return fsync(static_cast<int>(native)) == 0;
}

Bytes Handle::map(size_t size) const {
  const void *data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, static_cast<int>(native), 0);
  return data == MAP_FAILED ? Bytes() : Bytes(static_cast<const std::byte *>(data), size);
}

void Handle::unmap(Bytes bytes) { munmap(const_cast<std::byte *>(bytes.data()), bytes.size()); }

} // namespace gradc::rt
