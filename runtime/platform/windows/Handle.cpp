#include "runtime/platform/Handle.h"

#include "runtime/platform/Paths.h"
#include "runtime/platform/windows/Windows.h"

#include <algorithm>

namespace gradc::rt {
namespace {

bool transferAll(auto transfer, intptr_t file, uint64_t offset, auto bytes) {
  constexpr size_t mostBytes = size_t{1} << 26;
  while (!bytes.empty()) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    DWORD done = 0;
    const auto size = static_cast<DWORD>(std::min(bytes.size(), mostBytes));
    if (transfer(fromNative(file), bytes.data(), size, &done, &place) == 0 || done == 0)
      return false;
    offset += done;
    bytes = bytes.subspan(done);
  }
  return true;
}

} // namespace

std::string systemError() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 512> text{};
  const std::wstring_view message(
      text.data(),
      FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0,
                     text.data(), static_cast<DWORD>(text.size()), nullptr));
  return concat(textOf(message.substr(0, message.find_last_not_of(L". \r\n") + 1)), " (error ",
                code, ")");
}

Handle::~Handle() {
  if (isOpen())
    CloseHandle(fromNative(native));
}

Handle Handle::toRead(const std::string &path) {
  const std::filesystem::path wide = pathOf(path);
  // The flag opens a folder too, so that it can be told from a file that is forbidden.
  Handle file(toNative(CreateFileW(wide.c_str(), GENERIC_READ, shareAll, nullptr, OPEN_EXISTING,
                                   FILE_FLAG_BACKUP_SEMANTICS, nullptr)));
  if (!file.isOpen())
    fail(GRADC_IO_ERROR, "cannot open '", path, "': ", systemError());
  if (!isRegularFile(fromNative(file.native)))
    fail(GRADC_IO_ERROR, "cannot read '", path, "': it is not a regular file");
  return file;
}

Handle::Stamp Handle::stamp() const {
  BY_HANDLE_FILE_INFORMATION facts{};
  GetFileInformationByHandle(fromNative(native), &facts);
  return {(uint64_t{facts.nFileSizeHigh} << 32) | facts.nFileSizeLow,
          {facts.ftLastWriteTime.dwHighDateTime, facts.ftLastWriteTime.dwLowDateTime}};
}

bool Handle::write(uint64_t offset, Bytes bytes) const {
  return transferAll(WriteFile, native, offset, bytes);
}

bool Handle::read(uint64_t offset, std::span<std::byte> bytes) const {
  return transferAll(ReadFile, native, offset, bytes);
}

bool Handle::flush() const { return FlushFileBuffers(fromNative(native)) != 0; }

Bytes Handle::map(size_t size) const {
  HANDLE section = CreateFileMappingW(fromNative(native), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (section == nullptr)
    return {};
  const Handle closer(toNative(section));
  const void *data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, size);
  return data == nullptr ? Bytes() : Bytes(static_cast<const std::byte *>(data), size);
}

void Handle::unmap(Bytes bytes) {
  if (UnmapViewOfFile(bytes.data()) == 0) // Zeros have taken its place.
    VirtualFree(const_cast<std::byte *>(bytes.data()), 0, MEM_RELEASE);
}

} // namespace gradc::rt
