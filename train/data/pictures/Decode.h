// JPEG and PNG files as rows of red, green and blue, over libjpeg, libpng and libexif.
#pragma once

#include "train/data/Blob.h"

#include <functional>

namespace gradc::data {

inline constexpr int64_t mostPixels = 200'000'000, longestPictureSide = 65'535;

struct Raster {
  /// As stored, before any turn.
  int64_t height = 0, width = 0;
  /// EXIF's number for how it is to be turned and mirrored, from 1 to 8.
  int orientation = 1;
  /// Each pixel here is the mean of a square of the picture's, with this side.
  int64_t shrunkBy = 1;
  int64_t rows = 0, columns = 0;
  std::vector<uint8_t> pixels;
};

/// Transparent parts lie on white. `mostShrinking` gets the size and the orientation, and says by
/// how much the picture may shrink on the way, which saves time and memory.
Raster decodePicture(const Blob &file, const std::function<int64_t(const Raster &)> &mostShrinking);

} // namespace gradc::data
