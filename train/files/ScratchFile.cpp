#include "train/files/ScratchFile.h"

#include "train/files/UserCache.h"

#include <sys/statvfs.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace gradc::train {

std::optional<ScratchFile> ScratchFile::make(const std::function<void(const std::string &)> &fill) {
  std::error_code ignored;
  std::string folder =
      openCache("scratch").value_or(fs::temp_directory_path(ignored)) / "gradc-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr)
    return std::nullopt;
  const std::string name = folder + "/file";
  std::FILE *opened = nullptr;
  try {
    if (fill)
      fill(name);
    opened = std::fopen(name.c_str(), fill ? "r+be" : "w+be");
  } catch (const std::exception &) {
    opened = nullptr;
  }
  fs::remove_all(folder, ignored);
  return opened == nullptr ? std::nullopt : std::optional(ScratchFile(opened));
}

bool ScratchFile::write(size_t offset, std::span<const std::byte> bytes) const {
  return pwrite(fileno(file.get()), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
         std::ssize(bytes);
}

bool ScratchFile::read(size_t offset, std::span<std::byte> bytes) const {
  return pread(fileno(file.get()), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
         std::ssize(bytes);
}

size_t ScratchFile::freeBytes() const {
  struct statvfs disk{};
  return fstatvfs(fileno(file.get()), &disk) == 0 ? disk.f_bavail * disk.f_frsize : 0;
}

std::string ScratchFile::path() const {
  return "/proc/self/fd/" + std::to_string(fileno(file.get()));
}

} // namespace gradc::train
