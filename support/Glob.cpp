#include "support/Glob.h"

#include <optional>
#include <utility>

namespace gradc::rt {
namespace {

unsigned char takeCharacter(std::string_view &pattern) {
  if (pattern.starts_with('\\') && pattern.size() > 1)
    pattern.remove_prefix(1);
  const char first = pattern.front();
  pattern.remove_prefix(1);
  return static_cast<unsigned char>(first);
}

/// Takes a class such as `[:digit:]`, if one comes next.
std::optional<bool> takeClass(std::string_view &pattern, unsigned char character) {
  using Class = std::pair<std::string_view, std::string_view>; // Each range is two characters.
  using namespace std::string_view_literals;
  for (const auto &[name, ranges] : {Class{"[:alnum:]", "09AZaz"},
                                     {"[:alpha:]", "AZaz"},
                                     {"[:blank:]", "\t\t  "},
                                     {"[:cntrl:]", "\0\x1f\x7f\x7f"sv},
                                     {"[:digit:]", "09"},
                                     {"[:graph:]", "!~"},
                                     {"[:lower:]", "az"},
                                     {"[:print:]", " ~"},
                                     {"[:punct:]", "!/:@[`{~"},
                                     {"[:space:]", "\t\r  "},
                                     {"[:upper:]", "AZ"},
                                     {"[:xdigit:]", "09AFaf"}}) {
    if (!pattern.starts_with(name))
      continue;
    pattern.remove_prefix(name.size());
    for (size_t i = 0; i < ranges.size(); i += 2)
      if (ranges[i] <= character && character <= ranges[i + 1])
        return true;
    return false;
  }
  return std::nullopt;
}

bool takeRange(std::string_view &pattern, unsigned char character) {
  const unsigned char low = takeCharacter(pattern);
  if (pattern.size() < 2 || pattern[0] != '-' || pattern[1] == ']')
    return character == low;
  pattern.remove_prefix(1);
  const unsigned char high = takeCharacter(pattern);
  return low <= character && character <= high;
}

/// Takes what follows a `[`. Nothing, and takes nothing, if no bracket closes it.
std::optional<bool> takeSet(std::string_view &pattern, unsigned char character) {
  std::string_view rest = pattern;
  const bool negated = rest.starts_with('!') || rest.starts_with('^');
  rest.remove_prefix(negated ? 1 : 0);
  bool found = false;
  while (!rest.empty()) {
    const std::optional<bool> inClass = takeClass(rest, character);
    found |= inClass ? *inClass : takeRange(rest, character);
    if (rest.starts_with(']')) {
      pattern = rest.substr(1);
      return found != negated;
    }
  }
  return std::nullopt;
}

bool takeMatch(std::string_view &pattern, unsigned char character) {
  if (pattern.starts_with('?') || pattern.starts_with('[')) {
    if (takeCharacter(pattern) == '?')
      return true;
    return takeSet(pattern, character).value_or(character == '[');
  }
  return !pattern.empty() && pattern != "\\" && takeCharacter(pattern) == character;
}

} // namespace

bool matchesGlob(std::string_view pattern, std::string_view text) {
  // After a mismatch, only the latest star needs to take more.
  std::optional<std::string_view> afterStar;
  std::string_view untaken;
  while (!text.empty() || pattern.starts_with('*')) {
    if (pattern.starts_with('*')) {
      afterStar = pattern = pattern.substr(1);
      untaken = text;
    } else if (takeMatch(pattern, static_cast<unsigned char>(text.front()))) {
      text.remove_prefix(1);
    } else if (afterStar) {
      pattern = *afterStar;
      text = untaken = untaken.substr(1);
    } else {
      return false;
    }
  }
  return pattern.empty();
}

} // namespace gradc::rt
