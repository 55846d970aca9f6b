// Published models were trained and measured on Pillow's resizing, so this has its geometry and its
// filters, which widen as a picture shrinks.
#include "train/data/pictures/Resample.h"

#include "train/data/pictures/Decode.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

namespace gradc::data {
namespace {

/// Averaging squares first changes little while the filter still shrinks by this much.
constexpr double leastLeftToFilter = 3;

/// Where the result's pixels lie along one axis of a picture.
struct Stretch {
  double first = 0;
  /// The picture's pixels for each of the result's. It is negative for a mirror image.
  double step = 1;
  int64_t count = 0;

  void reverse() {
    first += step * static_cast<double>(count);
    step = -step;
  }
};

struct Window {
  Stretch down, across;
};

Window centreOf(int64_t height, int64_t width, const Preprocessing &how) {
  const auto along = [&](int64_t side, int64_t resized, int64_t count) {
    if (how.shorterSide != 0)
      resized = how.shorterSide * side / std::min(height, width);
    const double step = static_cast<double>(side) / static_cast<double>(resized);
    return Stretch{std::floor(static_cast<double>(resized - count) / 2) * step, step, count};
  };
  return {along(height, how.resizedHeight, how.height), along(width, how.resizedWidth, how.width)};
}

/// The standard fixes the generator, but not its distributions.
double uniform(std::mt19937_64 &random) {
  return std::ldexp(static_cast<double>(random() >> 11), -53);
}

/// As torchvision's RandomResizedCrop. Nothing if ten tries do not fit.
std::optional<Window> randomPartOf(double height, double width, const Preprocessing &how,
                                   std::mt19937_64 &random) {
  constexpr double leastArea = 0.08, mostSkew = 4.0 / 3;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * std::lerp(leastArea, 1, uniform(random));
    const double aspect = std::pow(mostSkew, (2 * uniform(random)) - 1) *
                          static_cast<double>(how.width) / static_cast<double>(how.height);
    const double tall = std::sqrt(area / aspect), wide = std::sqrt(area * aspect);
    if (tall <= height && wide <= width)
      return Window{
          {(height - tall) * uniform(random), tall / static_cast<double>(how.height), how.height},
          {(width - wide) * uniform(random), wide / static_cast<double>(how.width), how.width}};
  }
  return std::nullopt;
}

bool isSideways(const Raster &raster) { return raster.orientation >= 5; }

/// Along the axes of the picture as it is stored.
Window windowIn(const Raster &raster, const Preprocessing &how, const RandomChanges &changes) {
  const auto [height, width] = isSideways(raster) ? std::pair(raster.width, raster.height)
                                                  : std::pair(raster.height, raster.width);
  std::mt19937_64 random(changes.seed);
  const bool flips = uniform(random) < 0.5 && changes.kinds.flips;
  Window window = centreOf(height, width, how);
  if (changes.kinds.crops)
    window = randomPartOf(static_cast<double>(height), static_cast<double>(width), how, random)
                 .value_or(window);
  if (flips)
    window.across.reverse();
  if (isSideways(raster))
    std::swap(window.down, window.across);
  const auto mirrorFor = [&](std::array<int, 4> orientations, Stretch &stretch, int64_t side) {
    if (std::ranges::find(orientations, raster.orientation) != orientations.end())
      stretch = {static_cast<double>(side) - stretch.first, -stretch.step, stretch.count};
  };
  mirrorFor({3, 4, 6, 7}, window.down, raster.height);
  mirrorFor({2, 3, 7, 8}, window.across, raster.width);
  return window;
}

double reachOf(Filter filter) {
  return std::array{0.5, 3.0, 1.0, 2.0}[static_cast<size_t>(filter)];
}

double weightAt(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x > reachOf(filter))
    return 0;
  if (filter == Filter::Nearest || x == 0)
    return 1;
  if (filter == Filter::Bilinear)
    return 1 - x;
  if (filter == Filter::Bicubic)
    return x < 1 ? (((1.5 * x) - 2.5) * x * x) + 1 : (((((2.5 - (0.5 * x)) * x) - 4) * x) + 2);
  const double angle = std::numbers::pi * x;
  return 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle);
}

/// The pixels that one of the result's is made from. There are none outside the picture.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

std::vector<Taps> tapsAlong(const Stretch &stretch, Filter filter, int64_t shrunkBy,
                            int64_t pixels) {
  const auto shrinking = static_cast<double>(shrunkBy);
  const double widening =
      filter == Filter::Nearest ? 1 : std::max(std::abs(stretch.step) / shrinking, 1.0);
  const double reach = reachOf(filter) * widening;
  std::vector<Taps> all(stretch.count);
  for (double index = 0.5; Taps &taps : all) {
    const double centre = (stretch.first + (stretch.step * index++)) / shrinking;
    if (centre < 0 || centre >= static_cast<double>(pixels))
      continue;
    taps.first = std::max<int64_t>(std::llround(centre - reach), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + reach), pixels);
    float sum = 0;
    for (int64_t at = taps.first; at < end; ++at)
      sum += taps.weights.emplace_back(
          weightAt(filter, (static_cast<double>(at) + 0.5 - centre) / widening));
    for (float &weight : taps.weights)
      weight /= sum;
  }
  return all;
}

using Colour = std::array<float, 3>;

/// Calls `put` with each pixel's row, column and colour.
void resample(const Raster &raster, const Window &window, Filter filter, const auto &put) {
  const std::vector<Taps> across =
      tapsAlong(window.across, filter, raster.shrunkBy, raster.columns);
  std::vector<float> line(3 * raster.columns);
  for (size_t y = 0;
       const Taps &down : tapsAlong(window.down, filter, raster.shrunkBy, raster.rows)) {
    std::ranges::fill(line, 0);
    for (const uint8_t *row = &raster.pixels[down.first * line.size()];
         const float weight : down.weights)
      for (float &value : line)
        value += weight * static_cast<float>(*row++);
    for (size_t x = 0; const Taps &taps : across) {
      Colour colour{};
      for (const float *pixel = &line[3 * taps.first]; const float weight : taps.weights)
        for (float &channel : colour)
          channel += weight * *pixel++;
      put(y, x++, colour);
    }
    ++y;
  }
}

} // namespace

void renderPicture(const Blob &file, const Preprocessing &how, const RandomChanges &changes,
                   bool channelsLast, std::span<float> values) {
  Window window;
  const Raster raster = decodePicture(file, [&](const Raster &header) {
    window = windowIn(header, how, changes);
    const double step = std::min(std::abs(window.down.step), std::abs(window.across.step));
    return how.filter == Filter::Nearest
               ? 1
               : std::max<int64_t>(static_cast<int64_t>(step / leastLeftToFilter), 1);
  });
  const size_t channels = how.mean.size();
  Colour factors{}, offsets{};
  for (size_t channel = 0; channel < channels; ++channel) {
    factors[channel] = static_cast<float>(how.scale / how.deviation[channel]);
    offsets[channel] = static_cast<float>(-how.mean[channel] / how.deviation[channel]);
  }
  resample(raster, window, how.filter, [&](size_t y, size_t x, Colour colour) {
    const size_t place = isSideways(raster) ? (x * how.width) + y : (y * how.width) + x;
    if (channels == 1)
      colour[0] = (0.299F * colour[0]) + (0.587F * colour[1]) + (0.114F * colour[2]);
    else if (how.isBlueFirst)
      std::swap(colour[0], colour[2]);
    for (size_t channel = 0; channel < channels; ++channel) {
      // Pillow's results are bytes, and an input of integers needs those.
      const auto byte =
          static_cast<float>(static_cast<int>(std::clamp(colour[channel] + 0.5F, 0.0F, 255.0F)));
      values[channelsLast ? (place * channels) + channel
                          : (channel * how.height * how.width) + place] =
          (byte * factors[channel]) + offsets[channel];
    }
  });
}

} // namespace gradc::data
