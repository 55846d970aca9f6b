#pragma once

#include "train/Wording.h"
#include "train/files/Destinations.h"

#include <gradc/gradc.hpp>
#include <memory>

namespace gradc::train {

/// Where a run saves unless it is told: in the working folder, under the name of its model.
std::string defaultCheckpoint(const std::string &modelOrFolder);

/// The checkpoints and the metrics of a run. No other run can have them while this object lives.
class RunFiles {
public:
  void claimCheckpoint(Destinations &destinations, const std::string &path);
  /// Takes another name like it if that one is not free, and at last the temporary folder.
  void claimCheckpointNear(Destinations &destinations, const std::string &path);
  struct Paths {
    std::optional<std::string> checkpoint, best, metrics, plot;
  };
  /// Those of them that are given.
  void claimAll(Destinations &destinations, const Paths &paths);

  /// Renames what an earlier run left under these names, and says so.
  void keepEarlier(const Notes &note) const;
  void keepCheckpoint(const Notes &note) const { keep({checkpoint}, note); }
  /// For a state that could not be saved as `checkpoint`. Returns where it went, if anywhere.
  std::optional<std::string> saveElsewhere(const Trainer &trainer, unsigned flags) const;

  std::string checkpoint; ///< Empty if the run saves none.
  std::optional<std::string> best;
  std::optional<std::string> metrics;

private:
  /// Returns the path to write to, which is no link.
  std::string claim(Destinations &destinations, const std::string &path, FileKind kind);
  static void keep(std::vector<std::string> paths, const Notes &note);

  std::vector<std::shared_ptr<void>> locks;
};

} // namespace gradc::train
