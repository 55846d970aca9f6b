// The parameters that `--standardize` adds to a model.
#pragma once

#include "train/Model.h"
#include "train/feed/Batches.h"

namespace gradc::train {

bool standardizes(const gradc_program *program);
/// Those of an export are, and the compiler's own change nothing yet.
bool hasFittedStatistics(const Trainer &trainer);

/// Sets each mean and standard deviation to that of these samples. Those of an output come from
/// its target.
void fitStandardization(Trainer &trainer, const Model &model, Batches &batches);

/// What to multiply the loss by, so that its gradients are those of a standardized target. It is
/// 1 unless the object is of ABI version 1, whose loss does not see to that itself.
double lossScaleOf(const Trainer &trainer, const Model &model);

} // namespace gradc::train
