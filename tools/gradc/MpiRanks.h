#pragma once

#include "train/fit/Ranks.h"

namespace gradc::cli {

/// The processes that mpirun started, or else this one alone. Only the first prints. One that ends
/// without finish() makes mpirun end the others.
class MpiRanks final : public train::Ranks {
public:
  MpiRanks();
  ~MpiRanks() override;

  /// This process's share of the machine, or 0 for the runtime's default.
  int defaultThreads() const;
  /// The ranks of a machine take its CUDA devices in turn.
  int defaultDevice() const;

  /// Lets this rank print from now on.
  void speakUp() const override;
  void finish() override;

private:
  int neighbours = 1;
  int localRank = 0;
  void *library = nullptr;
};

} // namespace gradc::cli
