#pragma once

#include "train/Model.h"

#include <gradc/gradc.hpp>
#include <set>

namespace gradc::train {

enum class OrtOptimizer : uint8_t { Drop, Keep };

/// Loads the weights and properties of a checkpoint, ours or ONNX Runtime's.
void loadWeights(Trainer &trainer, const std::string &path, const Notes &note,
                 OrtOptimizer state = OrtOptimizer::Drop);

/// The same, or else weights as their author or PEFT saved them.
void loadWeights(Trainer &trainer, const Model &model, const std::string &path, const Notes &note,
                 OrtOptimizer state = OrtOptimizer::Drop);

void requireOrtCheckpoint(const std::string &path);

/// The optimizer that continues a checkpoint of ONNX Runtime. Empty for any other file.
std::string optimizerToContinue(const std::string &path);

/// Whether it is a checkpoint of ONNX Runtime that has an optimizer's state, and so a rate.
bool hasOrtOptimizer(const std::string &path);

/// The names of a checkpoint's tensors. There are none in a file of the author's.
std::set<std::string> tensorsIn(const std::string &path);

} // namespace gradc::train
