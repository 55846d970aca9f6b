#pragma once

#include "compiler/Options.h"
#include "train/Wording.h"
#include "train/data/DataFiles.h"

#include <set>

namespace gradc::tools {

struct TrainingData {
  std::vector<std::string> sources;
  std::vector<std::string> evaluationSources;
  std::optional<int64_t> batchSize;
  /// Those of the checkpoint that the run starts from.
  std::set<std::string> startingTensors;
  /// Whether to leave room for shorter and longer sequences than the data has.
  bool rangesLengths = true;
};

/// Completes `options` from the data that a model is to train on: each dimension that they leave
/// open, the loss if they name none, and the copies that a checkpoint keeps apart. Returns the
/// flags that would do the same.
std::vector<std::string> inferFromData(const std::string &model, data::DataFiles files,
                                       const TrainingData &given, CompileOptions &options,
                                       const train::Notes &notify);

} // namespace gradc::tools
