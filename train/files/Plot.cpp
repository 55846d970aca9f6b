#include "train/files/Plot.h"

#include "train/Wording.h"

#include <algorithm>
#include <cmath>

namespace gradc::train {
namespace {

constexpr int left = 70;
constexpr int right = 690;
constexpr int top = 40;
constexpr int bottom = 370;
constexpr int chartHeight = 420;
constexpr std::string_view blue = "#1f6fb5";
constexpr std::string_view orange = "#d9620b";

/// Maps values to pixels, with round ticks at both ends.
struct Scale {
  Scale(double min, double max, double smallestTick, double from, double to) : from(from), to(to) {
    const double rough = std::max((max - min) / 6, smallestTick);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {10, 5, 2, 1})
      tick = factor * decade >= rough ? factor * decade : tick;
    low = std::floor(min / tick) * tick;
    ticks = std::max(static_cast<int>(std::ceil((max - low) / tick)), 1);
  }

  std::string pixel(double value) const {
    return fixed(from + ((to - from) * (value - low) / (tick * ticks)), 1);
  }
  double value(int index) const { return low + (index * tick); }

  double from;
  double to;
  double tick = 1;
  double low = 0;
  int ticks = 1;
};

/// Means over runs of steps, so that there are no more points than pixels.
std::vector<Point> thinned(std::span<const Point> points) {
  const size_t run = (points.size() / (right - left)) + 1;
  std::vector<Point> means;
  for (size_t first = 0; first < points.size(); first += run) {
    const auto part = points.subspan(first, std::min(run, points.size() - first));
    Point &mean = means.emplace_back();
    for (const Point &point : part) {
      mean.step += point.step / static_cast<double>(part.size());
      mean.value += point.value / static_cast<double>(part.size());
    }
  }
  return means;
}

/// XML has no place for control characters, even escaped.
std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&')
      safe += concat("&#", int{c}, ";");
    else
      safe += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  }
  return safe;
}

std::string document(int height, std::string_view contents) {
  return concat("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 ", height,
                "' width='720' height='", height,
                "' font-family='sans-serif' font-size='12'>\n"
                "<rect width='720' height='",
                height, "' fill='white'/>\n", contents, "</svg>\n");
}

std::string label(const auto &x, const auto &y, std::string_view anchor, std::string_view text,
                  std::string_view colour = "#333") {
  return concat("<text x='", x, "' y='", y, "' dy='4' text-anchor='", anchor, "' fill='", colour,
                "'>", escaped(text), "</text>\n");
}

std::string grid(const Scale &x, const Scale &y, std::string_view across) {
  std::string svg;
  for (int i = 0; i <= x.ticks; ++i)
    svg += label(x.pixel(x.value(i)), bottom + 14, "middle", fixed(x.value(i), 0));
  for (int i = 0; i <= y.ticks; ++i)
    svg += concat("<path d='M", left, " ", y.pixel(y.value(i)), "H", right, "' stroke='#ddd'/>\n",
                  label(left - 8, y.pixel(y.value(i)), "end", significant(y.value(i))));
  return svg + label((left + right) / 2, bottom + 36, "middle", across);
}

std::string curve(std::span<const Point> points, const Scale &x, const Scale &y,
                  std::string_view colour) {
  constexpr size_t mostMarked = 50;
  std::string line;
  std::string marks;
  for (const Point &point : points) {
    line += concat(x.pixel(point.step), ",", y.pixel(point.value), " ");
    if (points.size() <= mostMarked)
      marks += concat("<circle cx='", x.pixel(point.step), "' cy='", y.pixel(point.value),
                      "' r='3' fill='", colour, "'/>\n");
  }
  return concat("<polyline points='", line, "' fill='none' stroke-width='1.5' stroke='", colour,
                "'/>\n", marks);
}

} // namespace

std::string plotLosses(std::span<const Point> training, std::span<const Point> evaluation) {
  const std::vector<Point> first = thinned(training);
  const std::vector<Point> second = thinned(evaluation);
  Point min;
  Point max;
  for (const auto *points : {&first, &second}) {
    for (const Point &point : *points) {
      min.value = std::min(min.value, point.value);
      max = {std::max(max.step, point.step), std::max(max.value, point.value)};
    }
  }
  const Scale x(0, max.step, 1, left, right);
  const Scale y(min.value, max.value, 1e-30, bottom, top);
  return document(chartHeight, concat(grid(x, y, "step"), curve(first, x, y, blue),
                                      label(left, 18, "start", "training loss", blue),
                                      second.empty() ? ""
                                                     : curve(second, x, y, orange) +
                                                           label(left + 100, 18, "start",
                                                                 "evaluation loss", orange)));
}

std::string plotMemory(std::span<const double> bytes, std::string_view title,
                       std::span<const std::string> notes) {
  constexpr int lineHeight = 16;
  std::vector<Point> megabytes;
  double peak = 0;
  for (const double used : bytes) {
    megabytes.push_back({static_cast<double>(megabytes.size()), used / 1e6});
    peak = std::max(peak, used / 1e6);
  }
  const Scale x(0, static_cast<double>(bytes.size()), 1, left, right);
  const Scale y(0, peak, 1e-6, bottom, top);
  std::string svg = grid(x, y, "launch") + curve(megabytes, x, y, blue) +
                    label(left, 18, "start", concat("MB of ", title), blue);
  int height = chartHeight;
  for (const std::string &note : notes)
    svg += label(left, height += lineHeight, "start", note);
  return document(height + lineHeight, svg);
}

} // namespace gradc::train
