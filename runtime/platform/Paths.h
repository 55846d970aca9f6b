// gradc's paths are strings in UTF-8 on every system. On Windows, std::filesystem may take a string
// for one in the user's code page, so these two stand between them.
#pragma once

#include <filesystem>
#include <string>

namespace gradc::rt {

#ifdef _WIN32
/// Fails for text that is not UTF-8.
std::filesystem::path pathOf(std::string_view text);
std::string textOf(const std::filesystem::path &path);
#else
inline std::filesystem::path pathOf(std::string_view text) { return text; }
inline std::string textOf(const std::filesystem::path &path) { return path.native(); }
#endif

/// No also where it cannot be told.
inline bool isPresent(std::string_view path) {
  std::error_code unknown;
  return std::filesystem::exists(pathOf(path), unknown);
}

} // namespace gradc::rt
