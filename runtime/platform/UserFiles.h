// What the training library needs of a file system beyond std::filesystem.
#pragma once

#include "runtime/platform/Handle.h"
#include "runtime/platform/Paths.h"

#include <functional>
#include <memory>

namespace gradc::rt {

/// Of a file or a folder that exists.
bool canWrite(const std::filesystem::path &path);

/// Where programs keep their caches for this user. Empty if that is not known.
std::filesystem::path userCacheFolder();
/// Makes it if need be. Returns whether this user, and no other, can write to it.
bool ensurePrivateFolder(const std::filesystem::path &folder);

/// Text that a file carries beside its contents, where the file system allows that.
bool setAttribute(const std::string &path, const char *name, std::string_view value);
std::optional<std::string> attributeOf(const std::string &path, const char *name);

/// Keeps an absolute path from others who ask, while the result lives. The lock outlasts the file's
/// replacement, and leaves nothing behind. Nothing if another has it.
std::optional<std::shared_ptr<void>> lockName(const std::filesystem::path &path);

/// A file that goes back to the system however the process ends.
struct Scratch {
  Handle file;
  /// By which this process can open it again.
  std::string path;
};

/// Null if it cannot be made. `fill`, if given, first writes it under a passing name.
std::shared_ptr<const Scratch> makeScratch(const std::filesystem::path &folder,
                                           const std::function<bool(const std::string &)> &fill);

} // namespace gradc::rt
