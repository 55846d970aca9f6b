// Messages, and the numbers and lists in them. None depends on the application's locale.
#pragma once

#include "runtime/platform/Digits.h"
#include "support/Failure.h"

#include <functional>
#include <optional>

namespace gradc::train {

using rt::concat, rt::fixed, rt::parseNumber, rt::significant;

/// Takes lines that a user should see, since the library prints nothing. A warning starts with
/// "warning: ".
struct Notes {
  template <typename... Parts>
  void operator()(const Parts &...parts) const {
    if (deliver)
      deliver(concat(parts...));
  }

  std::function<void(const std::string &)> deliver;
};

template <typename... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
  rt::fail(GRADC_INVALID_ARGUMENT, parts...);
}

/// The status that the C API gives for it.
gradc_status statusOf(const std::exception &error);

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");
/// Such as "1,234 tensors" or "1 tensor".
std::string counted(int64_t count, std::string_view noun);
std::string byteSize(double bytes);
/// Safe for a terminal, though names come from files.
std::string withoutControls(std::string_view text, bool keepNewlines);

inline std::optional<int64_t> parseInteger(std::string_view text) {
  return parseNumber<int64_t>(text);
}

} // namespace gradc::train
