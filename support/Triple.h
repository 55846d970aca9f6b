#pragma once

#include <string_view>

namespace gradc::rt {

/// Whether a folder that was compiled for this triple has a NAME.so. That is for `gradc` to load,
/// which runs only on Linux.
constexpr bool hasSharedLibrary(std::string_view triple) {
  return triple.find("linux") != std::string_view::npos &&
         triple.find("android") == std::string_view::npos;
}

} // namespace gradc::rt
