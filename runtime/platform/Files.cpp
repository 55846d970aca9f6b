#include "runtime/platform/Files.h"

#include "runtime/platform/Pages.h"
#include "runtime/platform/Paths.h"

#include <algorithm>

namespace gradc::rt {

Source::Source(const std::string &path)
    : label("'" + path + "'"), file(Handle::toRead(path)), stamp(file.stamp()) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(pathOf(path), error);
  realLabel = error ? label : "'" + textOf(real) + "'";
  if (stamp.size > addressableBytes)
    fail(GRADC_OUT_OF_MEMORY, "cannot map ", label, ": it is larger than this system can address");
  if (stamp.size == 0)
    return;
  contents = file.map(static_cast<size_t>(stamp.size));
  if (contents.empty())
    fail(GRADC_IO_ERROR, "cannot map ", label, ": ", systemError());
}

Source::Source(const void *data, size_t size, std::string name)
    : contents(static_cast<const std::byte *>(data), size), label(std::move(name)),
      realLabel(label) {
  if (data == nullptr && size != 0)
    fail(GRADC_INVALID_ARGUMENT, label, " is a null pointer");
}

Source::~Source() {
  if (isMapped())
    Handle::unmap(contents);
}

void Source::release(Bytes part) const {
  if (!isMapped() || part.empty())
    return;
  // One fault may map all of a huge page of the file.
  const size_t offset = part.data() - contents.data();
  const size_t first = offset - (offset % hugePageBytes);
  const size_t end = (offset + part.size() + hugePageBytes - 1) / hugePageBytes * hugePageBytes;
  dropPages(contents.subspan(first, std::min(end, contents.size()) - first));
}

void MemorySink::writeAt(size_t offset, Bytes bytes) { std::ranges::copy(bytes, buffer + offset); }

void AtomicFile::failToWrite() const {
  fail(GRADC_IO_ERROR, "cannot write '", path, "': ", systemError());
}

void AtomicFile::writeAt(size_t offset, Bytes bytes) {
  if (!file.write(offset, bytes))
    failToWrite();
}

void AtomicFile::flush() const {
  if (!file.flush())
    failToWrite();
}

} // namespace gradc::rt
