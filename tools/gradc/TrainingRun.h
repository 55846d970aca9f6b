#pragma once

#include "tools/gradc/RunFiles.h"
#include "tools/gradc/TrainingLoop.h"

namespace gradc::cli {

struct RunOptions {
  bool resumes = false;
  std::optional<std::string> plot;
  std::optional<int64_t> checkpointEvery;
  unsigned checkpointFlags = 0;
  /// Makes the trainer again as it was before the first step.
  std::function<void()> restart;
};

/// Takes the steps that are left. However that ends, the last good state is saved. Only the first
/// rank evaluates and writes.
void runToEnd(TrainingLoop &loop, const RunFiles &files, const RunOptions &options);

} // namespace gradc::cli
