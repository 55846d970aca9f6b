// Room on a disk that goes back to the system however the process ends.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>

namespace gradc::train {

/// A file without a name, in the user's cache or else the temporary folder.
class ScratchFile {
public:
  /// Nothing if it cannot be made. `fill`, if given, first writes it under a passing name.
  static std::optional<ScratchFile> make(const std::function<void(const std::string &)> &fill = {});

  /// These two return whether they could.
  bool write(size_t offset, std::span<const std::byte> bytes) const;
  bool read(size_t offset, std::span<std::byte> bytes) const;
  size_t freeBytes() const;
  /// By which this process can open it again.
  std::string path() const;

private:
  explicit ScratchFile(std::FILE *file) : file(file, std::fclose) {}

  std::shared_ptr<std::FILE> file;
};

} // namespace gradc::train
