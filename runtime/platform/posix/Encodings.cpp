#include "runtime/platform/Encodings.h"

#include <array>
#include <cerrno>
#include <cstdint>
#include <iconv.h>
#include <memory>

namespace gradc::rt {

std::optional<std::string> toUtf8(std::string_view text, std::string_view encoding) {
  iconv_t converter = iconv_open("UTF-8", std::string(encoding).c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return std::nullopt;
  const std::shared_ptr<void> closer(converter, iconv_close);
  std::string result;
  std::array<char, 4096> piece;
  char *in = const_cast<char *>(text.data()); // It only reads.
  for (size_t left = text.size(); left != 0;) {
    char *out = piece.data();
    size_t room = piece.size();
    if (iconv(converter, &in, &left, &out, &room) == SIZE_MAX && errno != E2BIG)
      return std::nullopt;
    result.append(piece.data(), out);
  }
  return result;
}

} // namespace gradc::rt
