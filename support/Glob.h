#pragma once

#include <string_view>

namespace gradc::rt {

/// Whether all of `text` matches a pattern of `*`, `?`, `[a-z]`, `[!a-z]`, `[[:digit:]]` and `\`,
/// byte by byte.
bool matchesGlob(std::string_view pattern, std::string_view text);

} // namespace gradc::rt
