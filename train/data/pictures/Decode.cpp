#include "train/data/pictures/Decode.h"

#include <algorithm>
#include <array>
#include <bit>
#include <csetjmp>
#include <cstdio>

#include <jpeglib.h>

#include <jerror.h>
#include <libexif/exif-data.h>
#include <png.h>

namespace gradc::data {
namespace {

using ShrinkingRule = std::function<int64_t(const Raster &)>;

constexpr std::string_view exifMark("Exif\0\0", 6);

int orientationIn(std::string_view exif) {
  const std::shared_ptr<ExifData> tags(
      exif_data_new_from_data(reinterpret_cast<const unsigned char *>(exif.data()), exif.size()),
      exif_data_unref);
  const ExifEntry *entry =
      tags ? exif_content_get_entry(tags->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  const int number = entry != nullptr && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2
                         ? exif_get_short(entry->data, exif_data_get_byte_order(tags.get()))
                         : 1;
  return number >= 1 && number <= 8 ? number : 1;
}

void requireWithinLimits(const Blob &file, const Raster &raster) {
  if (std::max(raster.height, raster.width) > longestPictureSide ||
      raster.height * raster.width > mostPixels)
    file.refuse("has ", raster.width, " by ", raster.height, " pixels, and a picture may have ",
                mostPixels / 1'000'000, " million, and ", longestPictureSide,
                " on a side: shrink it, or remove it");
}

/// Takes rows one by one, and keeps the mean of each square.
class Shrinker {
public:
  Shrinker(Raster &raster, int64_t rows, int64_t columns, int64_t side)
      : raster(raster), rows(rows), columns(columns), side(side) {
    raster.shrunkBy *= side;
    raster.rows = (rows + side - 1) / side;
    raster.columns = (columns + side - 1) / side;
    raster.pixels.reserve(3 * raster.rows * raster.columns);
    sums.resize(3 * columns);
  }

  void add(const uint8_t *row) {
    if (side == 1) {
      raster.pixels.insert(raster.pixels.end(), row, row + (3 * columns));
      return;
    }
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] += row[i];
    ++added;
    if (added % side != 0 && added != rows)
      return;
    for (int64_t first = 0; first < columns; first += side) {
      const int64_t end = std::min(first + side, columns);
      const int64_t count = (((added - 1) % side) + 1) * (end - first);
      for (int64_t channel = 0; channel < 3; ++channel) {
        int64_t sum = count / 2;
        for (int64_t column = first; column < end; ++column)
          sum += sums[(3 * column) + channel];
        raster.pixels.push_back(sum / count);
      }
    }
    std::ranges::fill(sums, 0);
  }

private:
  Raster &raster;
  int64_t rows, columns, side;
  int64_t added = 0;
  std::vector<uint32_t> sums;
};

/// Both libraries report an error by a long jump, so a guarded call must hold nothing to destroy.
class Guard {
public:
  explicit Guard(const Blob &file) : file(file) {}

  // NOLINTBEGIN(cert-err52-cpp, modernize-avoid-setjmp-longjmp)
  void operator()(const auto &call) {
    if (setjmp(way) != 0)
      file.refuse("is damaged (", reason, "): replace it, or remove it");
    call();
  }
  [[noreturn]] void leave(const char *why) {
    reason = why;
    std::longjmp(way, 1);
  }
  // NOLINTEND(cert-err52-cpp, modernize-avoid-setjmp-longjmp)

private:
  const Blob &file;
  std::jmp_buf way{};
  std::string reason;
};

[[noreturn]] void failInJpeg(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  jpeg->err->format_message(jpeg, text.data());
  static_cast<Guard *>(jpeg->client_data)->leave(text.data());
}

/// After these the library would go on with grey. Its other warnings leave the picture whole.
void warnInJpeg(j_common_ptr jpeg, int level) {
  constexpr std::array losses{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC};
  if (level < 0 && std::ranges::find(losses, jpeg->err->msg_code) != losses.end())
    failInJpeg(jpeg);
}

Raster decodeJpeg(const Blob &file, const ShrinkingRule &mostShrinking) {
  Guard guard(file);
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors), .client_data = &guard};
  errors.error_exit = failInJpeg;
  errors.emit_message = warnInJpeg;
  const std::shared_ptr<jpeg_decompress_struct> owner(&jpeg, jpeg_destroy_decompress);
  guard([&] {
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char *>(file.bytes.data()),
                 file.bytes.size());
    jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&jpeg, TRUE);
  });
  Raster raster{.height = jpeg.image_height, .width = jpeg.image_width};
  requireWithinLimits(file, raster);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next)
    if (const std::string_view text(reinterpret_cast<const char *>(marker->data),
                                    marker->data_length);
        text.starts_with(exifMark))
      raster.orientation = orientationIn(text);

  const int64_t most = mostShrinking(raster);
  raster.shrunkBy = jpeg.scale_denom =
      std::bit_floor(static_cast<unsigned>(std::min<int64_t>(most, 8)));
  const bool isInk = jpeg.num_components == 4;
  jpeg.out_color_space = isInk ? JCS_CMYK : JCS_RGB;
  guard([&] { jpeg_start_decompress(&jpeg); });
  Shrinker shrinker(raster, jpeg.output_height, jpeg.output_width, most / raster.shrunkBy);
  std::vector<uint8_t> row(size_t{4} * jpeg.output_width);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t *start = row.data();
    guard([&] { jpeg_read_scanlines(&jpeg, &start, 1); });
    // Inks are stored as Adobe does, with 255 for none.
    for (size_t x = 0; isInk && x < jpeg.output_width; ++x)
      for (size_t black = row[(4 * x) + 3], channel = 0; channel < 3; ++channel)
        row[(3 * x) + channel] = ((row[(4 * x) + channel] * black) + 127) / 255;
    shrinker.add(row.data());
  }
  return raster;
}

void readFromBytes(png_structp png, png_bytep to, size_t count) {
  Bytes &rest = *static_cast<Bytes *>(png_get_io_ptr(png));
  if (count > rest.size())
    png_error(png, "it is cut short");
  std::memcpy(to, rest.data(), count);
  rest = rest.subspan(count);
  // libpng would allocate all that a chunk claims to have before it reads any.
  if ((png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0 && png_get_uint_32(to) > rest.size())
    png_error(png, "it is cut short within a chunk");
}

Raster decodePng(const Blob &file, const ShrinkingRule &mostShrinking) {
  Guard guard(file);
  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, &guard,
      [](png_structp own, const char *why) {
        static_cast<Guard *>(png_get_error_ptr(own))->leave(why);
      },
      [](png_structp, const char *) {});
  png_infop info = png_create_info_struct(png);
  const std::shared_ptr<void> owner(nullptr,
                                    [&](void *) { png_destroy_read_struct(&png, &info, nullptr); });
  if (info == nullptr)
    throw std::bad_alloc();
  Bytes rest = file.bytes;
  guard([&] {
    png_set_read_fn(png, &rest, readFromBytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
  });
  Raster raster{.height = png_get_image_height(png, info), .width = png_get_image_width(png, info)};
  requireWithinLimits(file, raster);
  png_uint_32 exifBytes = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &exifBytes, &exif) != 0)
    raster.orientation = orientationIn(std::string(exifMark) + std::string(exif, exif + exifBytes));

  int passes = 1;
  guard([&] {
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xff, PNG_FILLER_AFTER);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  Shrinker shrinker(raster, raster.height, raster.width, mostShrinking(raster));
  // Only an interlaced picture has to be held whole. Its memory is touched as its data arrives.
  const size_t pitch = passes == 1 ? 0 : 4 * raster.width;
  const auto rows =
      std::make_unique_for_overwrite<uint8_t[]>((pitch * raster.height) + (4 * raster.width));
  for (int pass = 1; pass <= passes; ++pass) {
    for (int64_t y = 0; y < raster.height; ++y) {
      uint8_t *row = &rows[y * pitch];
      guard([&] { png_read_row(png, row, nullptr); });
      if (pass < passes)
        continue;
      for (int64_t x = 0; x < raster.width; ++x)
        for (int64_t alpha = row[(4 * x) + 3], channel = 0; channel < 3; ++channel)
          row[(3 * x) + channel] = 255 - ((((255 - row[(4 * x) + channel]) * alpha) + 127) / 255);
      shrinker.add(row);
    }
  }
  return raster;
}

} // namespace

Raster decodePicture(const Blob &file, const ShrinkingRule &mostShrinking) {
  if (file.startsWith("\xff\xd8"))
    return decodeJpeg(file, mostShrinking);
  if (file.startsWith("\x89PNG"))
    return decodePng(file, mostShrinking);
  file.refuse(file.bytes.empty() ? "is empty"
                                 : "is neither a JPEG nor a PNG file, whatever its name says",
              ": convert it, or remove it");
}

} // namespace gradc::data
