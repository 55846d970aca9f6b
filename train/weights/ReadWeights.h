// Starts a trainer from weights as their author, or PEFT, saved them.
#pragma once

#include "train/Model.h"

namespace gradc::train {

/// The file that a path stands for. A folder stands for the adapter or the model in it.
std::string weightsFileIn(const std::string &path);

/// Returns false, and changes nothing, for a checkpoint and for weights under their ONNX names.
bool loadAuthorsWeights(Trainer &trainer, const Model &model, const std::string &path,
                        const Notes &note);

} // namespace gradc::train
