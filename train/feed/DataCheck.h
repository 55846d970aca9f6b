// Finds before the first step what would otherwise stop a run later.
#pragma once

#include "train/feed/Batches.h"
#include "train/feed/Dataset.h"

namespace gradc::train {

/// A hash of each input's array, whichever file holds it. Null for data from a callback.
Json fingerprintsOf(const data::Arrays &arrays);

/// Reads every value once. The model decides about those that look wrong, by running a batch that
/// has them, so it runs only a few.
void checkData(Trainer &trainer, const Model &model, const OpenData &set, int64_t batchSize,
               std::string_view what);

/// Fails if the losses take classes, and every label is the one that they ignore.
void requireValidLabel(const Model &model, Batches &batches, std::string_view what);

} // namespace gradc::train
