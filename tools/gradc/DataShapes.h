#pragma once

#include "compiler/Options.h"
#include "tools/data/DataFiles.h"

namespace gradc::cli {

struct TrainingData {
  std::vector<std::string> sources;
  std::vector<std::string> evaluationSources;
  std::optional<int64_t> batchSize;
};

/// Completes `options` from the data that a model is to train on: each dimension that they leave
/// open, and the loss if they name none. Returns the flags that would do the same.
std::vector<std::string> inferFromData(const std::string &model, data::DataFiles files,
                                       const TrainingData &given, CompileOptions &options);

} // namespace gradc::cli
