// For what reads a whole dataset outside a run.
#pragma once

#include "train/evaluate/Evaluation.h"
#include "train/feed/Dataset.h"

namespace gradc::train {

/// Refuses options for CSV files where the data has no such file.
void requireTable(const Dataset &data, bool hasReadTable);

/// Tables and pictures are read as the trainer's weights learned them.
OpenData openFor(Trainer &trainer, const Model &model, const Dataset &data,
                 data::DataFiles::Purpose purpose, const Notes &note);

/// Fails if it is stopped, or if there is nothing to score.
Evaluation evaluateAll(Trainer &trainer, const Model &model, const OpenData &data,
                       const std::function<bool()> &stop);

} // namespace gradc::train
