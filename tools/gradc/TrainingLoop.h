#pragma once

#include "tools/gradc/History.h"
#include "tools/gradc/Ranks.h"

namespace gradc::cli {

/// The steps of `gradc train`. Its position is the trainer's progress, so a checkpoint resumes it.
struct TrainingLoop {
  /// Steps that this run has taken, skipped ones included.
  int64_t stepsDone() const;
  /// What stepsDone() will be at the end of this many epochs.
  int64_t stepsAfter(int64_t epochs) const;
  /// Only the first rank evaluates and saves.
  void run(History &history);

  Trainer &trainer;
  const CompiledFolder &folder;
  Ranks &ranks;
  Batches training;
  std::optional<Batches> evaluation;
  int64_t accumulate = 1;
  /// Multiplies the gradients, and not the loss that is shown.
  double lossScale = 1;
  bool shuffle = true;
  int64_t firstStep = 0; ///< The optimizer's step before this run.
  int64_t totalSteps = 0;
  std::optional<std::string> checkpoint;
  std::optional<int64_t> checkpointEvery;
  unsigned checkpointFlags = 0;

private:
  gradc_result step();
  /// A rank that sits the batch out has no inputs, and only takes part in the update.
  gradc_result lastPass(Inputs inputs);
  std::string summary(double loss, const std::optional<Evaluation> &evaluated, bool isLast);
  void save(const History &history) const;
};

} // namespace gradc::cli
