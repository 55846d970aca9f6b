#include "runtime/platform/Digits.h"

#include <array>

namespace gradc::rt {
namespace {

std::string toChars(auto... arguments) {
  std::array<char, 400> text;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), arguments...).ptr};
}

} // namespace

std::string shortestDigits(double value) { return toChars(value); }

std::string shortestDigits(float value) { return toChars(value); }

std::string fixed(double value, int decimals) {
  return toChars(value, std::chars_format::fixed, decimals);
}

std::string significant(double value, int digits) {
  return toChars(value, std::chars_format::general, digits);
}

template <>
std::optional<double> parseNumber(std::string_view text) {
  return wholeFromChars<double>(text);
}

} // namespace gradc::rt
