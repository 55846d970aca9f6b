#pragma once

#include <gradc/gradc.hpp>

namespace gradc::cli {

/// The processes that mpirun started, or else this one alone. Only the first prints. One that ends
/// without finish() makes mpirun end the others.
class Ranks {
public:
  /// Whether this process is one of several. It does not start MPI.
  static bool wereLaunched();

  Ranks();
  Ranks(const Ranks &) = delete;
  Ranks &operator=(const Ranks &) = delete;
  ~Ranks();

  int64_t rank() const { return group.rank; }
  int64_t size() const { return group.size; }
  bool isFirst() const { return group.rank == 0; }
  /// This process's share of the machine, or 0 for the runtime's default.
  int defaultThreads() const;
  /// The ranks of a machine take its CUDA devices in turn.
  int defaultDevice() const;

  /// Lets this rank print from now on, because only it knows why the run fails.
  void speakUp() const;

  /// These wait for all ranks.
  void join(Trainer &trainer, bool lossIsSum) const;
  bool any(bool own) const;
  /// Ranks that disagree on their work would wait for each other for ever.
  void requireSame(int64_t own, std::string_view what) const;
  void wait() const { any(false); }
  void finish();

private:
  int64_t sum(int64_t own) const;

  gradc_group group{.rank = 0, .size = 1};
  int neighbours = 1;
  int localRank = 0;
  void *library = nullptr;
};

} // namespace gradc::cli
