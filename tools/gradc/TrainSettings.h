// From the flags of `gradc train`, and from a resumed run's record, to the settings of a run.
#pragma once

#include "tools/gradc/RunRecord.h"
#include "tools/gradc/TrainingLoop.h"

namespace gradc::cli {

void chooseSteps(const Arguments &arguments, const RunRecord &resumed, TrainingLoop &loop);
void applySettings(const Arguments &arguments, const TrainingLoop &loop);
/// Call it once the trainer has its starting weights. Returns the rates in words.
std::string chooseRates(const Arguments &arguments, const RunRecord &resumed,
                        const TrainingLoop &loop);

} // namespace gradc::cli
