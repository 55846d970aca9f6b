// Running a model on all the samples of some files.
#pragma once

#include "train/evaluate/Evaluation.h"
#include "train/feed/Dataset.h"

namespace gradc::train {

enum class Wanted : uint8_t { Outputs, Gradients };

struct Inference {
  /// The outputs, "loss" if there are labels, and any gradients.
  Results results;
  std::optional<Evaluation> scores;
  bool areStacked = false;
};

/// Labels are optional here. For gradients, the files may also hold those of the outputs.
data::Arrays openInputs(data::DataFiles &files, std::span<const std::string> sources,
                        const Model &model, Wanted wanted, const Notes &note);

/// Outputs come from as many batches as it takes, and gradients from one run in training mode.
Inference infer(Trainer &trainer, const Model &model, const data::Arrays &arrays, Wanted wanted,
                const Notes &note);

} // namespace gradc::train
