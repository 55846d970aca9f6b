// <windows.h> as gradc needs it.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <cstdint>
#include <string>

namespace gradc::rt {

/// Lets others do to an open file what POSIX would, as far as Windows can.
constexpr DWORD shareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

inline intptr_t toNative(HANDLE handle) { return reinterpret_cast<intptr_t>(handle); }
inline HANDLE fromNative(intptr_t native) {
  return reinterpret_cast<HANDLE>(native); // NOLINT(performance-no-int-to-ptr)
}

inline bool isRegularFile(HANDLE file) {
  BY_HANDLE_FILE_INFORMATION facts{};
  return GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, &facts) != 0 &&
         (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) == 0;
}

/// Empty if `flags` refuse the text.
inline std::wstring widen(std::string_view text, UINT codePage, DWORD flags) {
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(codePage, flags, text.data(), static_cast<int>(text.size()),
                                  wide.data(), static_cast<int>(wide.size())));
  return wide;
}

/// To UTF-8. Empty if `flags` refuse the text.
inline std::string narrow(const std::wstring &wide, DWORD flags) {
  const auto encode = [&](char *text, int size) {
    return WideCharToMultiByte(CP_UTF8, flags, wide.data(), static_cast<int>(wide.size()), text,
                               size, nullptr, nullptr);
  };
  std::string text(encode(nullptr, 0), '\0');
  text.resize(encode(text.data(), static_cast<int>(text.size())));
  return text;
}

} // namespace gradc::rt
