#include "runtime/platform/Encodings.h"

#include "runtime/platform/windows/Windows.h"

#include <climits>

namespace gradc::rt {
namespace {

/// Windows has no code pages for these two.
std::optional<std::wstring> fromUnits(std::string_view text, size_t width, bool bigEndian) {
  std::wstring wide;
  for (; text.size() >= width; text.remove_prefix(width)) {
    uint32_t unit = 0;
    for (size_t i = 0; i < width; ++i)
      unit = (unit << 8) | static_cast<unsigned char>(text[bigEndian ? i : width - 1 - i]);
    if (unit > 0x10ffff)
      return std::nullopt;
    if (unit > 0xffff)
      wide += static_cast<wchar_t>(0xd800 + ((unit - 0x10000) >> 10));
    wide += static_cast<wchar_t>(unit > 0xffff ? 0xdc00 + (unit & 0x3ff) : unit);
  }
  return text.empty() ? std::optional(wide) : std::nullopt;
}

std::optional<std::wstring> fromCodePage(std::string_view text, UINT page) {
  std::wstring wide = widen(text, page, MB_ERR_INVALID_CHARS);
  return wide.empty() ? std::nullopt : std::optional(std::move(wide));
}

} // namespace

std::optional<std::string> toUtf8(std::string_view text, std::string_view encoding) {
  if (text.empty())
    return "";
  if (text.size() > INT_MAX)
    throw std::bad_alloc();
  const std::optional<std::wstring> wide =
      encoding.ends_with('E')
          ? fromUnits(text, encoding.starts_with("UTF-16") ? 2 : 4, encoding.ends_with("BE"))
          : fromCodePage(text, encoding == "UTF-8" ? CP_UTF8 : 1252);
  if (!wide)
    return std::nullopt;
  std::string result = narrow(*wide, WC_ERR_INVALID_CHARS);
  return result.empty() ? std::nullopt : std::optional(std::move(result));
}

} // namespace gradc::rt
