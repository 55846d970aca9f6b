#include "train/data/Text.h"

#include "runtime/platform/Encodings.h"

#include <algorithm>
#include <array>
#include <utf8proc.h>

namespace gradc::data {
namespace {

using namespace std::string_view_literals;

struct Mark {
  std::string_view bytes;
  const char *encoding;
};

/// The longer ones first, since UTF-32's starts with UTF-16's.
constexpr std::array marks{Mark{"\xff\xfe\0\0"sv, "UTF-32LE"}, Mark{"\0\0\xfe\xff"sv, "UTF-32BE"},
                           Mark{"\xef\xbb\xbf"sv, "UTF-8"}, Mark{"\xff\xfe"sv, "UTF-16LE"},
                           Mark{"\xfe\xff"sv, "UTF-16BE"}};

const Mark *markOf(const Blob &file) {
  const auto found =
      std::ranges::find_if(marks, [&](Mark mark) { return file.startsWith(mark.bytes); });
  return found == marks.end() ? nullptr : &*found;
}

/// Leaves text that is not UTF-8 as it is.
std::string normalize(std::string_view text, int options) {
  utf8proc_uint8_t *result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t *>(text.data()), std::ssize(text),
                   &result, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | options));
  const std::shared_ptr<void> owner(result, std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

} // namespace

bool isText(const Blob &file) {
  constexpr size_t sampleBytes = 4096;
  const auto isControl = [](unsigned char c) { return c < ' ' && std::isspace(c) == 0; };
  // Further down, a control character is a fault of its cell.
  const std::string_view start = rt::asText(file.bytes).substr(0, sampleBytes);
  const size_t lineEnd = start.find_first_of("\r\n", start.find_first_not_of("\r\n"));
  return markOf(file) != nullptr ||
         (!start.empty() && std::ranges::none_of(start.substr(0, lineEnd), isControl));
}

std::string decodeText(const Blob &file) {
  const Mark *mark = markOf(file);
  const std::string_view bytes =
      rt::asText(file.bytes).substr(mark == nullptr ? 0 : mark->bytes.size());
  auto text = rt::toUtf8(bytes, mark == nullptr ? "UTF-8" : mark->encoding);
  if (!text && mark == nullptr)
    text = rt::toUtf8(bytes, "WINDOWS-1252");
  if (!text)
    file.refuse("is not valid ", mark == nullptr ? "text" : mark->encoding, ": save it as UTF-8");
  if (text->ends_with('\x1a')) // How DOS ends a file.
    text->pop_back();
  return std::move(*text);
}

std::string composed(std::string_view text) { return normalize(text, 0); }

std::string foldCase(std::string_view text) {
  return normalize(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
}

} // namespace gradc::data
