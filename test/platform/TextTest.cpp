#include "runtime/platform/Digits.h"
#include "runtime/platform/Encodings.h"

#include <gtest/gtest.h>

namespace gradc::rt {
namespace {

using namespace std::string_view_literals;

TEST(TextTest, EveryEncodingGivesUtf8) {
  constexpr std::string_view text = "é€😀";
  EXPECT_EQ(toUtf8(text, "UTF-8"), text);
  EXPECT_EQ(toUtf8("\xe9\0\xac\x20\x3d\xd8\0\xde"sv, "UTF-16LE"), text);
  EXPECT_EQ(toUtf8("\0\xe9\x20\xac\xd8\x3d\xde\0"sv, "UTF-16BE"), text);
  EXPECT_EQ(toUtf8("\xe9\0\0\0\xac\x20\0\0\0\xf6\1\0"sv, "UTF-32LE"), text);
  EXPECT_EQ(toUtf8("\0\0\0\xe9\0\0\x20\xac\0\1\xf6\0"sv, "UTF-32BE"), text);
  EXPECT_EQ(toUtf8("\xe9\x80", "WINDOWS-1252"), "é€");
  EXPECT_EQ(toUtf8("", "UTF-8"), "");
}

TEST(TextTest, DamagedTextIsRefused) {
  EXPECT_FALSE(toUtf8("caf\xe9!", "UTF-8"));
  EXPECT_FALSE(toUtf8("a\0b"sv, "UTF-16LE"));
  EXPECT_FALSE(toUtf8("\x3d\xd8!\0"sv, "UTF-16LE"));
  EXPECT_FALSE(toUtf8("\0\0\x11\0"sv, "UTF-32LE"));
}

TEST(TextTest, NumbersHaveOneSpellingOnEverySystem) {
  EXPECT_EQ(shortestDigits(0.001), "0.001");
  EXPECT_EQ(shortestDigits(1e-8), "1e-08");
  EXPECT_EQ(shortestDigits(0.1 + 0.2), "0.30000000000000004");
  EXPECT_EQ(shortestDigits(0.1F), "0.1");
  EXPECT_EQ(fixed(2.345678, 2), "2.35");
  EXPECT_EQ(significant(1234567), "1.235e+06");
  EXPECT_EQ(parseNumber<double>("-1.5e3"), -1500);
  EXPECT_FALSE(parseNumber<double>("1,5"));
}

} // namespace
} // namespace gradc::rt
