#pragma once

#include "tools/gradc/Destinations.h"

#include <gradc/gradc.hpp>
#include <memory>

namespace gradc::cli {

/// Where a run saves unless it is told: in the working folder, under the name of its model.
std::string defaultCheckpoint(const std::string &modelOrFolder);

/// The checkpoint and the metrics of a run. No other run can have them while this object lives.
class RunFiles {
public:
  void claimCheckpoint(Destinations &destinations, const std::string &path);
  /// Takes another name like it if that one is not free, and at last the temporary folder.
  void claimCheckpointNear(Destinations &destinations, const std::string &path);
  void claimMetrics(Destinations &destinations, const std::string &path);

  /// Renames what an earlier run left under these names, and says so.
  void keepEarlier() const;
  void keepCheckpoint() const { keep({checkpoint}); }
  /// For a state that could not be saved as `checkpoint`. Returns where it went, if anywhere.
  std::optional<std::string> saveElsewhere(const Trainer &trainer, unsigned flags) const;

  std::string checkpoint;
  std::optional<std::string> metrics;

private:
  /// Returns the path to write to, which is no link.
  std::string claim(Destinations &destinations, const std::string &path, FileKind kind);
  static void keep(std::vector<std::string> paths);

  std::vector<std::shared_ptr<void>> locks;
};

} // namespace gradc::cli
