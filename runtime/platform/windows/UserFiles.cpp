#include "runtime/platform/UserFiles.h"

#include "runtime/platform/Process.h"
#include "runtime/platform/windows/Windows.h"
#include "support/Hash.h"

#include <random>

namespace gradc::rt {

namespace fs = std::filesystem;

bool canWrite(const fs::path &path) {
  // For a folder, that right is the one to add a file.
  return Handle(toNative(CreateFileW(path.c_str(), FILE_WRITE_DATA, shareAll, nullptr,
                                     OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr)))
      .isOpen();
}

fs::path userCacheFolder() { return pathOf(environmentVariable("LOCALAPPDATA")); }

/// It inherits the permissions of the user's profile.
bool ensurePrivateFolder(const fs::path &folder) {
  CreateDirectoryW(folder.c_str(), nullptr);
  return canWrite(folder);
}

/// A second stream would serve, but only on NTFS, and copying a file with one asks the user.
bool setAttribute(const std::string &, const char *, std::string_view) { return false; }

std::optional<std::string> attributeOf(const std::string &, const char *) { return std::nullopt; }

/// The lock is a named object, which lasts as long as any handle of it.
std::optional<std::shared_ptr<void>> lockName(const fs::path &path) {
  std::wstring folded = fs::path(path).make_preferred();
  LCMapStringEx(LOCALE_NAME_INVARIANT, LCMAP_UPPERCASE, folded.data(),
                static_cast<int>(folded.size()), folded.data(), static_cast<int>(folded.size()),
                nullptr, nullptr, 0);
  const std::wstring name = L"Global\\gradc-" + std::to_wstring(Hash().add(textOf(folded)).value());
  SetLastError(ERROR_SUCCESS);
  HANDLE event = CreateEventW(nullptr, FALSE, FALSE, name.c_str());
  const DWORD error = GetLastError();
  auto lock = event == nullptr ? nullptr : std::make_shared<Handle>(toNative(event));
  if (error == ERROR_ALREADY_EXISTS || error == ERROR_ACCESS_DENIED)
    return std::nullopt;
  return lock;
}

std::shared_ptr<const Scratch> makeScratch(const fs::path &folder,
                                           const std::function<bool(const std::string &)> &fill) {
  const fs::path name = folder / concat("gradc-", processId(), "-", std::random_device()());
  if (fill && !fill(textOf(name)))
    return nullptr;
  Handle file(
      toNative(CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, shareAll, nullptr,
                           fill ? OPEN_EXISTING : CREATE_NEW, FILE_FLAG_DELETE_ON_CLOSE, nullptr)));
  if (file.isOpen())
    return std::make_shared<Scratch>(Scratch{std::move(file), textOf(name)});
  if (fill)
    DeleteFileW(name.c_str());
  return nullptr;
}

} // namespace gradc::rt
