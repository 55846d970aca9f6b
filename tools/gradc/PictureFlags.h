// The flags that say how to read pictures.
#pragma once

#include "tools/gradc/Command.h"
#include "train/data/pictures/Preprocessing.h"

namespace gradc::cli {

FlagGroup pictureFlags();
/// It also looks for a preprocessor_config.json beside a model that is the operand.
data::PictureOptions pictureOptions(const Arguments &arguments);
std::optional<data::Augmentation> augmentation(const Arguments &arguments);

} // namespace gradc::cli
