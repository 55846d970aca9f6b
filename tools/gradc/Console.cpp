#include "tools/gradc/Console.h"

#include <array>
#include <chrono>
#include <cmath>

namespace gradc::cli {
namespace {

using rt::concat;

bool isSilent = false;

template <typename... Values>
std::string format(const char *pattern, Values... values) {
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), pattern, values...);
  return text.data();
}

std::string escaped(std::string_view text, bool keepNewlines) {
  std::string result;
  for (const char c : text) {
    if ((static_cast<unsigned char>(c) >= ' ' && c != '\x7f') || (c == '\n' && keepNewlines))
      result += c;
    else
      result += format("\\x%02x", c);
  }
  return result;
}

} // namespace

void writeLine(std::FILE *stream, std::string_view text) {
  if (!isSilent)
    std::fputs((escaped(text, true) + "\n").c_str(), stream);
}

void setSilent(bool silent) { isSilent = silent; }

void printTable(const Table &rows) {
  constexpr size_t widest = 60; // One long name should not push every other row off the screen.
  if (rows.size() < 2)
    return;
  std::vector<size_t> widths(rows.front().size());
  for (const auto &row : rows)
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(row[i].size(), widest));
  for (const auto &row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line += escaped(row[i], false) +
              std::string(widths[i] - std::min(widths[i], row[i].size()) + 2, ' ');
    print(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  print();
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i)
    text += concat(i == 0 ? "" : separator, parts[i]);
  return text;
}

std::string fixed(double value, int decimals) { return format("%.*f", decimals, value); }

std::string significant(double value, int digits) { return format("%.*g", digits, value); }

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

std::string duration(double seconds) {
  const long whole = std::lround(std::min(seconds, 1e12));
  if (whole >= 3600)
    return format("%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
  return format("%ld:%02ld", whole / 60, whole % 60);
}

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

} // namespace gradc::cli
