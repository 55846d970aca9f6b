#pragma once

#include <optional>
#include <string>

namespace gradc::rt {

/// From UTF-8, UTF-16LE, UTF-16BE, UTF-32LE, UTF-32BE or WINDOWS-1252. Nothing if it is not valid.
std::optional<std::string> toUtf8(std::string_view text, std::string_view encoding);

} // namespace gradc::rt
