// Text for people. Control characters in it are escaped, since names come from files.
#pragma once

#include "support/Clock.h"
#include "tools/report/Page.h"

#include <cstdio>

namespace gradc::cli {

using namespace train;

void writeLine(std::FILE *stream, std::string_view text);
/// Drops all lines, for a process that would only repeat another's.
void setSilent(bool silent);

/// A line of results.
template <typename... Parts>
void print(const Parts &...parts) {
  writeLine(stdout, rt::concat(parts...));
}

/// A line of progress or diagnostics.
template <typename... Parts>
void note(const Parts &...parts) {
  writeLine(stderr, rt::concat(parts...));
}

void print(const tools::Page &page);
void note(const tools::Page &page);
/// Prints what a library has to say.
inline const Notes printedNotes{[](const std::string &text) { note(text); }};
inline void warn(const std::string &text) { note("warning: ", text); }

std::string duration(double seconds);

} // namespace gradc::cli
