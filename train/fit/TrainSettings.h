// From the options, and from a resumed run's record, to the length and the settings of a run.
#pragma once

#include "train/fit/RunRecord.h"
#include "train/fit/TrainingLoop.h"

namespace gradc::train {

void chooseSteps(const FitOptions &options, const RunRecord &resumed, TrainingLoop &loop);
/// Call it once the trainer has its starting weights. Returns the learning rates in words.
std::string chooseSettings(const FitOptions &options, const RunRecord &resumed,
                           const TrainingLoop &loop);

} // namespace gradc::train
