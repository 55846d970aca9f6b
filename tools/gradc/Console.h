// Text for people. Control characters in it are escaped, since names come from files.
#pragma once

#include "support/Failure.h"

#include <cstdio>
#include <vector>

namespace gradc::cli {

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

/// Aligns the columns. The first row is the heading, and a table with no other prints nothing.
using Table = std::vector<std::vector<std::string>>;
void printTable(const Table &rows);

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");
std::string fixed(double value, int decimals);
std::string significant(double value, int digits = 4);
/// Such as "1,234 tensors" or "1 tensor".
std::string counted(int64_t count, std::string_view noun);
std::string byteSize(double bytes);
std::string duration(double seconds);

/// Seconds since some fixed moment.
double now();

} // namespace gradc::cli
