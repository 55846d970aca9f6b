#pragma once

#include "train/data/Samples.h"

namespace gradc::train {

/// Fails if plain cross-entropy gets an input sequence as its labels. That is how transformers
/// takes them, but it shifts them by one itself.
void refuseCopiedLabels(std::span<const std::string> losses,
                        std::span<const data::InputSpec> inputs, const data::Arrays &arrays);

} // namespace gradc::train
