#include "train/data/WatchedFile.h"

#include "runtime/platform/Watch.h"

#include <list>
#include <utility>

namespace gradc::data {
namespace {

struct File : rt::Watch {
  using Watch::Watch;

  bool holds(Bytes part) const {
    return part.data() >= source->bytes().data() &&
           part.data() < source->bytes().data() + source->bytes().size();
  }

  bool keepsLittle = false;
  /// What has been read since the last release.
  Bytes resident;
};

std::list<File> &files() {
  thread_local std::list<File> all;
  return all;
}

} // namespace

Blob watchFile(const std::string &path) {
  const auto file = files().emplace(files().end(), std::make_shared<rt::Source>(path));
  return {file->source->name(), file->source->bytes(),
          std::shared_ptr<const void>(&*file, [file](const void *) { files().erase(file); })};
}

bool keepLittleOf(Bytes bytes) {
  for (File &file : files())
    if (file.holds(bytes)) {
      file.source->release(file.source->bytes());
      return file.keepsLittle = true;
    }
  return false;
}

void willRead(Bytes bytes) {
  constexpr size_t windowBytes = size_t{1} << 20;
  for (File &file : files()) {
    if (!file.keepsLittle || !file.holds(bytes))
      continue;
    if (!file.resident.empty() && bytes.data() >= file.resident.data() &&
        bytes.data() + bytes.size() <= file.resident.data() + file.resident.size())
      return;
    for (File &other : files())
      other.source->release(std::exchange(other.resident, {}));
    const Bytes all = file.source->bytes();
    const size_t offset = bytes.data() - all.data();
    const size_t first = offset - (offset % windowBytes);
    const size_t end = std::max(first + windowBytes, offset + bytes.size());
    file.resident = all.subspan(first, std::min(end, all.size()) - first);
  }
}

void requireUnchangedFiles() {
  for (const File &file : files())
    if (file.hasChanged())
      rt::fail(GRADC_IO_ERROR, file.source->name(),
               " changed while it was in use: write new data under another name");
}

} // namespace gradc::data
