#pragma once

#include "train/evaluate/Evaluation.h"
#include "train/fit/Ranks.h"

namespace gradc::train {

/// The steps of a run. Its position is the trainer's progress, so a checkpoint resumes it.
struct TrainingLoop {
  /// Steps that this run has taken, skipped ones included.
  int64_t stepsDone() const;
  int64_t epochsDone() const { return trainer.progress().epoch - firstEpoch; }
  /// What stepsDone() will be at the end of this many epochs.
  int64_t stepsAfter(int64_t epochs) const;
  /// Puts the samples in the order of the present epoch, and gives them its augmentation.
  void orderSamples();
  /// If it fails on one rank it fails on all, and has made no update.
  gradc_result step();

  Trainer &trainer;
  const Model &model;
  Ranks &ranks;
  Batches training;
  std::optional<Batches> evaluation;
  /// Null where features are not kept.
  std::unique_ptr<FeatureCache> trainingFeatures, evaluationFeatures;
  int64_t accumulate = 1;
  /// Multiplies the gradients, and not the loss that is shown.
  double lossScale = 1;
  bool shuffle = true;
  bool augments = false;
  /// In steps, or 0 for after each epoch.
  int64_t evaluationEvery = 0;
  /// The latest step is to be evaluated, and has not been to the end. A checkpoint remembers that.
  bool evaluationIsDue = false;
  /// The run ends after so many evaluations that are not the best. With 0 it does not.
  int64_t patience = 0;
  int64_t firstStep = 0; ///< The optimizer's step before this run.
  int64_t firstEpoch = 0;
  int64_t totalSteps = 0;

private:
  /// Returns a result if the last pass made the update too.
  std::optional<gradc_result> runPasses(int64_t sample, int64_t batches);
};

} // namespace gradc::train
