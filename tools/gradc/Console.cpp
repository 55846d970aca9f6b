#include "tools/gradc/Console.h"

#include <algorithm>
#include <cmath>

namespace gradc::cli {
namespace {

bool isSilent = false;

} // namespace

void writeLine(std::FILE *stream, std::string_view text) {
  if (!isSilent)
    std::fputs((withoutControls(text, true) + "\n").c_str(), stream);
}

void setSilent(bool silent) { isSilent = silent; }

void print(const tools::Page &page) {
  for (const std::string &line : page.lines)
    print(line);
}

void note(const tools::Page &page) { std::ranges::for_each(page.lines, printedNotes.deliver); }

std::string duration(double seconds) {
  const long whole = std::lround(std::min(seconds, 1e12));
  const auto part = [](long count) { return concat(count < 10 ? ":0" : ":", count); };
  return whole >= 3600 ? concat(whole / 3600, part(whole / 60 % 60), part(whole % 60))
                       : concat(whole / 60, part(whole % 60));
}

} // namespace gradc::cli
