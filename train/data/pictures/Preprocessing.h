// How a picture becomes a model's input.
#pragma once

#include "train/data/InputSpec.h"

#include <nlohmann/json_fwd.hpp>

namespace gradc::data {

/// By the numbers that Pillow, and so transformers, gives them.
enum class Filter : uint8_t { Nearest = 0, Lanczos = 1, Bilinear = 2, Bicubic = 3 };

/// A picture is resized, its centre is cut out, and each value becomes (scale x - mean) /
/// deviation.
struct Preprocessing {
  bool empty() const { return height == 0; }
  /// Such as `resized to 256, cut to 224 × 224, ...`.
  std::string describe() const;

  int64_t height = 0, width = 0;
  /// What the shorter side is resized to. With 0, both sides are resized, to the next two.
  int64_t shorterSide = 0;
  int64_t resizedHeight = 0, resizedWidth = 0;
  Filter filter = Filter::Bilinear;
  double scale = 1;
  /// One for each channel.
  std::vector<double> mean, deviation;
  bool isBlueFirst = false;
};

// NOLINTBEGIN(readability-identifier-naming): nlohmann/json looks for these names.
void to_json(nlohmann::json &json, const Preprocessing &own);
void from_json(const nlohmann::json &json, Preprocessing &own);
// NOLINTEND(readability-identifier-naming)

struct Augmentation {
  bool any() const { return flips || crops; }

  bool flips = false, crops = false;
};

/// What a user says. Each part that is empty leaves what is known otherwise.
struct PictureOptions {
  bool isEmpty() const {
    return preprocessor.empty() && height == 0 && resize == 0 && mean.empty() && deviation.empty();
  }

  /// A preprocessor_config.json of transformers, or a config.json of timm.
  std::string preprocessor;
  int64_t height = 0, width = 0, resize = 0;
  std::vector<double> mean, deviation;
  /// Such a file that lies beside the model, for want of anything else.
  std::string nearby;
};

/// Whether the channels of an input of pictures are its last axis.
bool hasChannelsLast(const InputSpec &input);

/// From the options, then from what the weights were trained with, and then from the input.
Preprocessing choosePreprocessing(const PictureOptions &options, const Preprocessing &earlier,
                                  const InputSpec &input);

} // namespace gradc::data
