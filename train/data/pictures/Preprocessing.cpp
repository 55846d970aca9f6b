#include "train/data/pictures/Preprocessing.h"

#include "train/data/TensorFile.h"
#include "train/data/Text.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace gradc::data {
namespace {

using namespace rt;
using nlohmann::json;

constexpr int64_t longestSide = 16384;

bool isValid(const Preprocessing &own) {
  const auto isSide = [](int64_t side) { return side >= 1 && side <= longestSide; };
  const auto isUsable = [](double value) { return std::isnormal(static_cast<float>(value)); };
  return isSide(own.height) && isSide(own.width) &&
         (own.shorterSide == 0 ? isSide(own.resizedHeight) && isSide(own.resizedWidth)
                               : isSide(own.shorterSide)) &&
         own.filter <= Filter::Bicubic && isUsable(own.scale) &&
         (own.mean.size() == 1 || own.mean.size() == 3) &&
         own.deviation.size() == own.mean.size() && std::ranges::all_of(own.deviation, isUsable) &&
         std::ranges::all_of(own.mean, [&](double mean) { return mean == 0 || isUsable(mean); });
}

/// A key that is null counts as absent, as it does for transformers.
template <typename T>
T valueOr(const json &config, const char *key, T otherwise) {
  return config.contains(key) && !config[key].is_null() ? config[key].get<T>() : otherwise;
}

std::vector<double> numbersOf(const json &value) {
  return value.is_number() ? std::vector{value.get<double>()} : value.get<std::vector<double>>();
}

std::pair<int64_t, int64_t> sidesOf(const json &size) {
  if (size.is_number())
    return {size, size};
  if (size.is_array())
    return {size.at(0), size.at(1)};
  return {size.at("height"), size.at("width")};
}

Preprocessing fromTimm(const json &config) {
  const json &size = config.at("input_size");
  Preprocessing own{.height = size.at(1),
                    .width = size.at(2),
                    .filter = valueOr<std::string>(config, "interpolation", "") == "bicubic"
                                  ? Filter::Bicubic
                                  : Filter::Bilinear,
                    .scale = 1 / 255.0,
                    .mean = numbersOf(config.at("mean")),
                    .deviation = numbersOf(config.at("std"))};
  const auto beforeCut = [share = valueOr(config, "crop_pct", 1.0)](int64_t side) {
    return static_cast<int64_t>(std::clamp(static_cast<double>(side) / share, 0.0, 1e9));
  };
  own.resizedHeight = beforeCut(own.height);
  own.resizedWidth = beforeCut(own.width);
  if (valueOr<std::string>(config, "crop_mode", "") != "squash")
    own.shorterSide = std::min(own.resizedHeight, own.resizedWidth);
  return own;
}

Preprocessing fromTransformers(const json &config) {
  Preprocessing own{.filter = valueOr(config, "resample", Filter::Bilinear),
                    .scale = valueOr(config, "do_rescale", true)
                                 ? valueOr(config, "rescale_factor", 1 / 255.0)
                                 : 1,
                    .mean = {0},
                    .deviation = {1},
                    .isBlueFirst = valueOr(config, "do_flip_channel_order", false)};
  if (valueOr(config, "do_normalize", config.contains("image_mean"))) {
    own.mean = numbersOf(config.at("image_mean"));
    own.deviation = numbersOf(config.at("image_std"));
  }
  const json &size = config.at("size");
  const bool cuts = valueOr(config, "do_center_crop", config.contains("crop_size"));
  const double share = valueOr(config, "crop_pct", 0.0);
  if (size.contains("shortest_edge") || (size.is_number() && (cuts || share > 0)))
    own.height = own.width = own.shorterSide = size.is_number() ? size : size.at("shortest_edge");
  else
    std::tie(own.height, own.width) = sidesOf(size);
  own.resizedHeight = own.height;
  own.resizedWidth = own.width;
  if (cuts)
    std::tie(own.height, own.width) = sidesOf(config.at("crop_size"));
  // ConvNeXt's processor, which ResNet has too, squeezes the whole picture from this size on.
  constexpr int64_t squeezedFrom = 384;
  if (share > 0 && own.shorterSide != 0)
    own.shorterSide =
        own.height >= squeezedFrom && !cuts
            ? 0
            : static_cast<int64_t>(std::min(static_cast<double>(own.shorterSide) / share, 1e9));
  return own;
}

Preprocessing readConfig(const std::string &path) {
  const Blob file = mapFile(path);
  try {
    const json config =
        json::parse(decodeText(file), [](int depth, auto, auto &) { return depth < 8; });
    Preprocessing own = config.contains("pretrained_cfg") ? fromTimm(config["pretrained_cfg"])
                                                          : fromTransformers(config);
    if (!isValid(own))
      file.refuse("asks for a filter or for sizes that gradc does not have (", own.describe(),
                  "): give --image-size, --resize, --mean and --std");
    return own;
  } catch (const json::exception &error) {
    file.refuse("is no preprocessor_config.json for pictures, nor a config.json of timm (",
                error.what(), "): give --image-size, --resize, --mean and --std");
  }
}

struct PictureAxes {
  AxisSpec channels, height, width;
};

PictureAxes axesOf(const InputSpec &input) {
  if (input.axes.empty())
    return {};
  const auto last = std::span(input.axes).last(3);
  return hasChannelsLast(input) ? PictureAxes{last[2], last[0], last[1]}
                                : PictureAxes{last[0], last[1], last[2]};
}

bool countsChannels(const AxisSpec &axis) {
  return axis.isFixed() && (axis.max == 1 || axis.max == 3);
}

/// Nearly all published models take colours as ImageNet's statistics scale them.
Preprocessing usualFor(const InputSpec &input, size_t channels) {
  if (!isFloat(input.type))
    return {.mean = {0}, .deviation = {1}};
  if (channels == 1)
    return {.scale = 1 / 255.0, .mean = {0}, .deviation = {1}};
  return {.scale = 1 / 255.0, .mean = {0.485, 0.456, 0.406}, .deviation = {0.229, 0.224, 0.225}};
}

/// It keeps the share of the picture that is cut out.
void resizeTo(Preprocessing &own, int64_t height, int64_t width) {
  if (own.empty()) {
    own.shorterSide = std::max(height, width);
  } else if (height != own.height || width != own.width) {
    own.shorterSide = own.shorterSide * std::max(height, width) / std::max(own.height, own.width);
    own.resizedHeight = own.resizedHeight * height / own.height;
    own.resizedWidth = own.resizedWidth * width / own.width;
  }
  own.height = height;
  own.width = width;
}

} // namespace

void to_json(json &out, const Preprocessing &own) {
  out = {{"size", {own.height, own.width}},
         {"resize",
          own.shorterSide != 0 ? json(own.shorterSide) : json{own.resizedHeight, own.resizedWidth}},
         {"resample", own.filter},
         {"scale", own.scale},
         {"mean", own.mean},
         {"std", own.deviation},
         {"bgr", own.isBlueFirst}};
}

void from_json(const json &in, Preprocessing &own) {
  own = {.filter = in.at("resample"),
         .scale = in.at("scale"),
         .mean = numbersOf(in.at("mean")),
         .deviation = numbersOf(in.at("std")),
         .isBlueFirst = in.at("bgr")};
  std::tie(own.height, own.width) = sidesOf(in.at("size"));
  std::tie(own.resizedHeight, own.resizedWidth) = sidesOf(in.at("resize"));
  own.shorterSide = in.at("resize").is_number() ? own.resizedHeight : 0;
  if (!own.empty() && !isValid(own))
    fail(GRADC_INVALID_FILE, "the stored preprocessing of pictures is damaged: ", in.dump());
}

std::string Preprocessing::describe() const {
  const auto numbers = [](std::span<const double> values) {
    std::string text;
    for (const double value : values)
      text += concat(text.empty() ? "" : ",", value);
    return text;
  };
  return concat(shorterSide != 0 ? concat("shorter side ", shorterSide)
                                 : concat("resized to ", resizedHeight, "x", resizedWidth),
                ", centre ", height, "x", width, ", values 0 to ", std::round(2550 * scale) / 10,
                ", mean ", numbers(mean), ", std ", numbers(deviation), isBlueFirst ? ", BGR" : "");
}

bool hasChannelsLast(const InputSpec &input) {
  return input.axes.size() >= 3 && countsChannels(input.axes.back()) &&
         !countsChannels(input.axes[input.axes.size() - 3]);
}

Preprocessing choosePreprocessing(const PictureOptions &options, const Preprocessing &earlier,
                                  const InputSpec &input) {
  const bool hasRank = input.axes.empty() || input.axes.size() == 3 || input.axes.size() == 4;
  const PictureAxes axes = hasRank ? axesOf(input) : PictureAxes();
  if (!hasRank || (!axes.channels.admits(1) && !axes.channels.admits(3)))
    fail(GRADC_INVALID_ARGUMENT,
         "pictures need an input with a height, a width and 1 or 3 "
         "channels, and '",
         input.name, "' is none: give INPUT=FOLDER, or tensors in a file");
  const size_t channels = axes.channels.admits(3) ? 3 : 1;
  Preprocessing own = !options.preprocessor.empty() ? readConfig(options.preprocessor)
                      : !earlier.empty()            ? earlier
                      : !options.nearby.empty()     ? readConfig(options.nearby)
                                                    : usualFor(input, channels);
  const bool hasFixedSize = axes.height.isFixed() && axes.width.isFixed();
  const auto [height, width] = options.height != 0 ? std::pair(options.height, options.width)
                               : hasFixedSize      ? std::pair(axes.height.max, axes.width.max)
                                                   : std::pair(own.height, own.width);
  if (height == 0)
    fail(GRADC_INVALID_ARGUMENT, "input '", input.name,
         "' takes pictures of several sizes: choose "
         "one with --image-size, or give --preprocessor");
  if (std::max(height, width) > longestSide)
    fail(GRADC_INVALID_ARGUMENT, "an input of pictures has at most ", longestSide,
         " pixels on a side");
  resizeTo(own, height, width);
  if (options.resize != 0)
    own.shorterSide = options.resize;
  for (const auto &[values, given] :
       {std::pair(&own.mean, &options.mean), {&own.deviation, &options.deviation}}) {
    *values = given->empty() ? *values : *given;
    if (!values->empty() && std::ranges::count(*values, values->front()) == std::ssize(*values))
      values->resize(channels, values->front());
  }
  if (!isValid(own) || own.mean.size() != channels)
    fail(GRADC_INVALID_ARGUMENT, "pictures for '", input.name, "' cannot have ", own.describe(),
         ": sides are from 1 to ", longestSide, ", there is a mean and a std for each of its ",
         channels, " channels, and no std is 0");
  if (!axes.height.admits(own.height) || !axes.width.admits(own.width))
    fail(GRADC_INVALID_ARGUMENT, "input '", input.name, "' does not take pictures of ", own.height,
         "x", own.width, ": change --image-size, or export and compile the model for that size");
  return own;
}

} // namespace gradc::data
