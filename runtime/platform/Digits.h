// Numbers as text, whatever the application's locale is.
#pragma once

#include <charconv>
#include <optional>
#include <string>

namespace gradc::rt {

/// The fewest characters that read back as the same value.
std::string shortestDigits(double value);
std::string shortestDigits(float value);
/// As printf's %.*f and %.*g.
std::string fixed(double value, int decimals);
std::string significant(double value, int digits = 4);

template <typename T>
std::optional<T> wholeFromChars(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

/// Nothing unless all of the text is one number, which the type can hold.
template <typename T>
std::optional<T> parseNumber(std::string_view text) {
  return wholeFromChars<T>(text);
}
template <>
std::optional<double> parseNumber(std::string_view text);

} // namespace gradc::rt
