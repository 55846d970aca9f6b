#pragma once

#include <span>
#include <string>

namespace gradc::train {

struct Point {
  double step = 0;
  double value = 0;
};

/// An SVG chart of the two curves, whose points are finite and in order.
std::string plotLosses(std::span<const Point> training, std::span<const Point> evaluation);

/// An SVG chart of the bytes in use at each launch, with lines of text below it.
std::string plotMemory(std::span<const double> bytes, std::string_view title,
                       std::span<const std::string> notes);

} // namespace gradc::train
