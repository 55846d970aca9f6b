#include "runtime/platform/Files.h"
#include "runtime/platform/Paths.h"
#include "runtime/platform/windows/Windows.h"

#include <cstring>
#include <vector>

namespace gradc::rt {
namespace {

namespace fs = std::filesystem;

/// Takes a call that fills a buffer and returns the length, or the size that it needs.
fs::path pathFrom(const auto &fill) {
  std::wstring text(fill(nullptr, 0), L'\0');
  text.resize(fill(text.data(), static_cast<DWORD>(text.size())));
  return text;
}

/// Absolute, and with links followed. Empty for what is there and is not a regular file.
fs::path targetOf(const fs::path &path) {
  const Handle existing(toNative(CreateFileW(path.c_str(), 0, shareAll, nullptr, OPEN_EXISTING,
                                             FILE_FLAG_BACKUP_SEMANTICS, nullptr)));
  HANDLE handle = fromNative(existing.native);
  if (existing.isOpen() && !isRegularFile(handle))
    return {};
  if (existing.isOpen())
    if (fs::path real = pathFrom([&](wchar_t *text, DWORD size) {
          return GetFinalPathNameByHandleW(handle, text, size, 0);
        });
        !real.empty()) // Some drivers of disks in memory cannot tell.
      return real;
  return pathFrom([&](wchar_t *text, DWORD size) {
    return GetFullPathNameW(path.c_str(), size, text, nullptr);
  });
}

/// Who may use the file. Empty if there is none.
std::vector<std::byte> permissionsOf(const fs::path &path) {
  DWORD size = 0;
  GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> descriptor(size);
  if (GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, descriptor.data(), size, &size) ==
      0)
    descriptor.clear();
  return descriptor;
}

/// One call of the system, so there is a whole file under that name at every moment.
bool renameOver(const Handle &file, const std::wstring &target) {
  // Headers have these only for an application that asks for Windows 10.
  constexpr auto renameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD replaces = 1, evenIfOpen = 2;

  const size_t nameBytes = target.size() * sizeof(wchar_t);
  std::vector<std::byte> request(sizeof(FILE_RENAME_INFO) + nameBytes);
  reinterpret_cast<FILE_RENAME_INFO *>(request.data())->FileNameLength =
      static_cast<DWORD>(nameBytes);
  std::memcpy(&request[offsetof(FILE_RENAME_INFO, FileName)], target.data(), nameBytes);
  const auto ask = [&](FILE_INFO_BY_HANDLE_CLASS kind, DWORD flags) {
    store(request.data(), flags);
    return SetFileInformationByHandle(fromNative(file.native), kind, request.data(),
                                      static_cast<DWORD>(request.size())) != 0;
  };
  // FAT and many servers have only the second.
  return ask(renameInfoEx, replaces | evenIfOpen) || ask(FileRenameInfo, replaces);
}

bool isHeldByAnother(DWORD error) {
  return error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION;
}

} // namespace

AtomicFile::AtomicFile(std::string destination) : path(std::move(destination)) {
  const fs::path real = path.empty() ? fs::path() : targetOf(pathOf(path));
  if (!real.has_filename())
    fail(GRADC_IO_ERROR, "cannot write '", path, "': it is not a regular file");
  target = textOf(real);
  std::vector<std::byte> permissions = permissionsOf(real);
  SECURITY_ATTRIBUTES security{sizeof(security), permissions.empty() ? nullptr : permissions.data(),
                               FALSE};

  // A name that is being deleted is refused as if it were forbidden, so some more are tried.
  for (int attempt = 0, refusals = 0; !file.isOpen(); ++attempt) {
    const fs::path name = fs::path(real).replace_filename(concat(temporaryStem, attempt));
    // A writer lets nobody delete its file, so this takes only what a killed process left.
    DeleteFileW(name.c_str());
    file.native = toNative(CreateFileW(name.c_str(), GENERIC_WRITE | DELETE, FILE_SHARE_READ,
                                       &security, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
    if (file.isOpen())
      temporary = textOf(name);
    else if (GetLastError() != ERROR_FILE_EXISTS &&
             (!isHeldByAnother(GetLastError()) || ++refusals == 16))
      failToWrite();
  }
}

AtomicFile::~AtomicFile() {
  if (FILE_DISPOSITION_INFO deletes{TRUE}; !temporary.empty())
    SetFileInformationByHandle(fromNative(file.native), FileDispositionInfo, &deletes,
                               sizeof(deletes));
}

void AtomicFile::commit() {
  flush();
  // Virus scanners and indexers hold a new file for a moment. The pauses add up to two seconds.
  const std::wstring name = pathOf(target);
  for (DWORD milliseconds = 1; !renameOver(file, name); milliseconds *= 2) {
    if (!isHeldByAnother(GetLastError()))
      failToWrite();
    if (milliseconds > 1024)
      fail(GRADC_IO_ERROR, "cannot replace '", path,
           "', which is read-only or in use: close what has it open, or choose another name");
    Sleep(milliseconds);
  }
  temporary.clear();
  file.flush(); // The new name.
  file = Handle();
}

} // namespace gradc::rt
