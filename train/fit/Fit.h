// A whole training run. The C API, and through it Python, and `gradc train` all use this.
#pragma once

#include "train/feed/Dataset.h"
#include "train/files/RunFiles.h"
#include "train/fit/RunRecord.h"
#include "train/fit/TrainingLoop.h"

namespace gradc::train {

struct FitData {
  std::vector<std::string> evaluationSources() const {
    return evaluation ? filesOf(*evaluation).sources : std::vector<std::string>();
  }

  Dataset training;
  /// Its tables and pictures are read as those of the training data are.
  std::optional<Dataset> evaluation;
};

/// Knows the files that a run reads, which it must not write over.
Destinations destinationsBeside(const FitData &data, const FitOptions &options);

/// All that it refers to must outlive it.
class Fit {
public:
  /// Loads what the run starts from, checks the data, and chooses the settings. It writes no file
  /// and waits for no other rank. `readers` may bring tables that have been parsed already.
  Fit(Trainer &trainer, const Model &model, const FitData &data, const FitOptions &options,
      const FitCallbacks &callbacks, Ranks &ranks, data::DataFiles readers = {});

  bool hasReadTable() const { return readTable; }
  /// Joins the other ranks, and says what is about to be done. Returns where the run stands.
  FitProgress start();
  FitOutcome run(const RunFiles &files);

private:
  void loadStart();
  void divideData(const std::optional<OpenData> &heldOut);
  /// Whether the compiler has proved that no product depends on padding.
  bool ignoresPadding() const;
  void chooseAugmentation(const data::Arrays &arrays);
  /// All that the trainer needs after loadStart().
  void setUp();
  void settlePosition();
  void chooseScaling();
  std::string_view whyNotCached(gradc_phase phase, const Dataset &source,
                                const Batches &batches) const;
  /// Says what the run does not compute, and sets up the caches for that.
  void planSavings();
  std::shared_ptr<const rt::Scratch> saveStart();

  Trainer &trainer;
  const Model &model;
  const FitData &data;
  const FitCallbacks &callbacks;
  const Notes &note;
  const RunRecord resumed;
  FitOptions options;

  std::optional<TrainingLoop> loop;
  data::TableLayout layout;
  bool readTable = false;
  std::shared_ptr<const Json> fingerprints;
  std::string rates;
};

} // namespace gradc::train
