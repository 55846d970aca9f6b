// What a run is asked to do, and what it tells as it goes. <gradc/train.h> documents the fields.
#pragma once

#include "train/data/pictures/Preprocessing.h"
#include "train/evaluate/Evaluation.h"

namespace gradc::train {

/// One that is left empty is that of the run that is resumed, or else has its default.
struct FitOptions {
  std::optional<int64_t> batchSize;
  std::optional<int64_t> accumulate;
  std::optional<int64_t> epochs;
  std::optional<int64_t> steps;
  std::optional<double> evaluationSplit;
  bool keepsOrder = false;
  bool allowsCopiedLabels = false;
  std::optional<data::Augmentation> augmentation;
  std::optional<int64_t> evaluationEvery;
  /// How many evaluations in a row may fail to be the best.
  std::optional<int64_t> patience;

  std::optional<double> learningRate;
  /// Of the run's steps.
  std::optional<double> warmupShare;
  /// Patterns, and the factors on their rate.
  std::vector<std::pair<std::string, double>> lrScales;
  std::function<void(gradc_settings &)> configure;

  std::optional<std::string> init;
  /// The checkpoint whose run goes on.
  std::optional<std::string> resume;
  std::optional<std::string> best;
  std::optional<std::string> plot;
  std::optional<int64_t> checkpointEvery;
  unsigned checkpointFlags = 0;

  size_t featureBytes = FeatureStore::defaultBytes;

  /// Makes the trainer again as it was handed over. Without it, a new run first saves its start to
  /// a scratch file, to go back to if it goes astray.
  std::function<void()> remakeTrainer;
};

struct FitProgress {
  int64_t step = 0;
  int64_t totalSteps = 0;
  int64_t epoch = 0;
  gradc_result result{};
  /// Of the epoch so far.
  double loss = 0;
  /// Whether this step ends an epoch or the run.
  bool endsEpoch = false;
  /// These two come only with a step that was evaluated.
  std::optional<Evaluation> evaluation;
  std::optional<Evaluation> trainingScores;
};

/// Any may be empty. Only the first rank reports steps and epochs.
struct FitCallbacks {
  Notes note;
  std::function<void(const FitProgress &)> onStep;
  std::function<void(const FitProgress &)> onEpoch;
  std::function<bool()> shouldStop;
};

struct FitOutcome {
  /// With steps left, the run was asked to stop. One that stops early has none left.
  FitProgress progress;
  /// The checkpoint, if this rank wrote one.
  std::optional<std::string> savedAs;
  /// To end a message about a run that stopped early: what is saved, and how to go on.
  std::string whatIsSaved;
  /// The run was asked to stop before it had evaluated its latest step.
  bool lacksEvaluation = false;
};

} // namespace gradc::train
