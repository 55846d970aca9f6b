#include "train/Wording.h"

#include <gradc/gradc.hpp>
#include <system_error>

namespace gradc::train {

gradc_status statusOf(const std::exception &error) {
  if (const auto *failure = dynamic_cast<const rt::Failure *>(&error))
    return failure->status;
  if (const auto *failure = dynamic_cast<const RuntimeError *>(&error))
    return failure->status();
  if (dynamic_cast<const std::system_error *>(&error) != nullptr)
    return GRADC_IO_ERROR;
  return dynamic_cast<const std::bad_alloc *>(&error) != nullptr ? GRADC_OUT_OF_MEMORY
                                                                 : GRADC_INTERNAL_ERROR;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i)
    text += concat(i == 0 ? "" : separator, parts[i]);
  return text;
}

std::string counted(int64_t count, std::string_view noun) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3)
    digits.insert(at, ",");
  return concat(digits, " ", noun, count == 1 ? "" : "s");
}

std::string byteSize(double bytes) {
  if (bytes >= 1e9)
    return fixed(bytes / 1e9, 2) + " GB";
  return bytes >= 1e6 ? fixed(bytes / 1e6, 1) + " MB" : fixed(bytes / 1e3, 1) + " kB";
}

std::string withoutControls(std::string_view text, bool keepNewlines) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  for (const char c : text) {
    if ((static_cast<unsigned char>(c) >= ' ' && c != '\x7f') || (c == '\n' && keepNewlines))
      result += c;
    else
      result += {'\\', 'x', digits[c / 16], digits[c % 16]};
  }
  return result;
}

} // namespace gradc::train
