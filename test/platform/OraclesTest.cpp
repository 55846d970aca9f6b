// What stands in for a function of this machine's libraries, against that function.
#include "runtime/platform/Digits.h"
#include "support/Glob.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <fnmatch.h>
#include <random>

namespace gradc::rt {
namespace {

std::string toChars(auto... arguments) {
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), arguments...).ptr};
}

std::string randomText(std::mt19937_64 &random, std::string_view alphabet, size_t longest) {
  std::string text(random() % (longest + 1), ' ');
  for (char &character : text)
    character = alphabet[random() % alphabet.size()];
  return text;
}

TEST(OraclesTest, DigitsAreThoseOfToChars) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 6000; ++round) {
    const double few = static_cast<double>(random() % 2000) * std::pow(10, (round % 17) - 8);
    const double value = round % 2 == 0 ? few : std::bit_cast<double>(random());
    ASSERT_EQ(shortestDigits(value), toChars(value));
    ASSERT_EQ(shortestDigits(static_cast<float>(value)), toChars(static_cast<float>(value)));
    ASSERT_EQ(fixed(value, 3), toChars(value, std::chars_format::fixed, 3));
    ASSERT_EQ(significant(value), toChars(value, std::chars_format::general, 4));
  }
}

TEST(OraclesTest, NumbersAreThoseOfFromChars) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 50000; ++round) {
    const std::string text = randomText(random, "0011339.ee-+ x,", 7);
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool isNumber = error == std::errc() && end == text.data() + text.size();
    ASSERT_EQ(parseNumber<double>(text), isNumber ? std::optional(value) : std::nullopt) << text;
  }
}

TEST(OraclesTest, GlobsMatchAsFnmatchDoes) {
  std::mt19937_64 random(1);
  int matches = 0;
  for (int round = 0; round < 200000; ++round) {
    const std::string pattern = randomText(random, "aabc**?[]]!-\\", 7);
    const std::string text = randomText(random, "aaabbc[]-*", 4);
    if (pattern.ends_with('-') && pattern.find('[') != std::string::npos)
      continue; // POSIX leaves a range without an end open.
    const bool expected = fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
    ASSERT_EQ(matchesGlob(pattern, text), expected) << pattern << " " << text;
    matches += expected ? 1 : 0;
  }
  EXPECT_GT(matches, 5000);
}

TEST(OraclesTest, ClassesAreThoseOfFnmatch) {
  for (const std::string name : {"alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower",
                                 "print", "punct", "space", "upper", "xdigit"})
    for (const std::string &pattern : {"[[:" + name + ":]]", "[!_[:" + name + ":]x-z]"})
      for (int code = 1; code < 256; ++code) {
        const std::string text(1, static_cast<char>(code));
        ASSERT_EQ(matchesGlob(pattern, text), fnmatch(pattern.c_str(), text.c_str(), 0) == 0)
            << pattern << " " << code;
      }
}

} // namespace
} // namespace gradc::rt
