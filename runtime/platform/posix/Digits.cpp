// By the C library, for the C++ libraries of Apple, Android and Emscripten. Their std::to_chars and
// std::from_chars lack floating point, or have it only on later systems than gradc's oldest.
#include "runtime/platform/Digits.h"

#include <array>
#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>

#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace gradc::rt {
namespace {

class PlainLocale {
public:
  PlainLocale() {
    static const auto plain = newlocale(LC_ALL_MASK, "C", nullptr);
    earlier = uselocale(plain);
  }
  PlainLocale(const PlainLocale &) = delete;
  PlainLocale &operator=(const PlainLocale &) = delete;
  ~PlainLocale() { uselocale(earlier); }

private:
  locale_t earlier;
};

std::string printed(const char *format, int precision, double value) {
  const PlainLocale locale;
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), format, precision, value);
  return text.data();
}

template <typename T>
std::string shortest(T value, T (*read)(const char *, char **)) {
  if (!std::isfinite(value))
    return fixed(value, 0);
  const PlainLocale locale;
  int decimals = 0;
  std::string scientific = printed("%.*e", decimals, value);
  while (read(scientific.c_str(), nullptr) != value &&
         decimals + 1 < std::numeric_limits<T>::max_digits10)
    scientific = printed("%.*e", ++decimals, value);
  const int exponent = std::stoi(scientific.substr(scientific.find('e') + 1));
  const std::string plain = fixed(value, std::max(decimals - exponent, 0));
  return plain.size() <= scientific.size() ? plain : scientific;
}

} // namespace

std::string shortestDigits(double value) { return shortest(value, std::strtod); }

std::string shortestDigits(float value) { return shortest(value, std::strtof); }

std::string fixed(double value, int decimals) { return printed("%.*f", decimals, value); }

std::string significant(double value, int digits) { return printed("%.*g", digits, value); }

template <>
std::optional<double> parseNumber(std::string_view text) {
  // strtod would also take spaces, a plus sign and hexadecimal digits.
  if (text.empty() || text.starts_with('+') ||
      text.find_first_of(" \t\n\v\f\rxX") != std::string_view::npos)
    return std::nullopt;
  const PlainLocale locale;
  const std::string whole(text);
  char *end = nullptr;
  errno = 0;
  const double value = std::strtod(whole.c_str(), &end);
  const bool isOutOfRange = errno == ERANGE && (value == 0 || std::isinf(value));
  return end == whole.c_str() + whole.size() && !isOutOfRange ? std::optional(value) : std::nullopt;
}

} // namespace gradc::rt
