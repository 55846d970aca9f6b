#pragma once

#include <gradc/gradc.h>

#include <concepts>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gradc::rt {

/// What the runtime throws inside itself. The C API turns it into a status and a message.
class Failure : public std::runtime_error {
public:
  Failure(gradc_status status, const std::string &message)
      : std::runtime_error(message), status(status) {}

  gradc_status status;
};

using Shape = std::span<const int64_t>;

void appendText(std::string &text, std::string_view part);
void appendText(std::string &text, gradc_type type);
void appendText(std::string &text, Shape shape);
/// The shortest digits that read back as the same value.
void appendText(std::string &text, double value);
void appendText(std::string &text, std::integral auto value) { text += std::to_string(value); }

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::string text;
  (appendText(text, parts), ...);
  return text;
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(gradc_status status, const Parts &...parts) {
  throw Failure(status, concat(parts...));
}

} // namespace gradc::rt
