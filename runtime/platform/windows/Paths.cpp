#include "runtime/platform/Paths.h"

#include "runtime/platform/windows/Windows.h"
#include "support/Failure.h"

namespace gradc::rt {

std::filesystem::path pathOf(std::string_view text) {
  std::wstring wide = widen(text, CP_UTF8, MB_ERR_INVALID_CHARS);
  if (wide.empty() && !text.empty())
    fail(GRADC_INVALID_ARGUMENT, "the path '", textOf(widen(text, CP_UTF8, 0)),
         "' is not UTF-8: convert it, or make UTF-8 the application's code page in its manifest");
  return wide;
}

std::string textOf(const std::filesystem::path &path) { return narrow(path.native(), 0); }

} // namespace gradc::rt
