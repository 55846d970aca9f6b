// From the bytes of a picture's file to a model's input.
#pragma once

#include "train/data/Blob.h"
#include "train/data/pictures/Preprocessing.h"

namespace gradc::data {

struct RandomChanges {
  Augmentation kinds;
  uint64_t seed = 0;
};

/// Fills `values` with all channels of `how`'s size.
void renderPicture(const Blob &file, const Preprocessing &how, const RandomChanges &changes,
                   bool channelsLast, std::span<float> values);

} // namespace gradc::data
