#pragma once

#include "train/files/RunFiles.h"
#include "train/fit/FitOptions.h"
#include "train/fit/TrainingLoop.h"

namespace gradc::train {

/// Takes the steps that are left. However that ends, the last good state is saved. Only the first
/// rank evaluates and writes. `restart`, if there is one, returns to the state before the first
/// step.
FitOutcome runToEnd(TrainingLoop &loop, const RunFiles &files, const FitOptions &options,
                    const FitCallbacks &callbacks, const std::function<void()> &restart);

} // namespace gradc::train
