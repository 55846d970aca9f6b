#pragma once

#include "runtime/platform/Cpu.h"
#include "runtime/platform/Team.h"

#include <atomic>
#include <vector>

namespace gradc::rt {

/// The number of threads that the options ask for.
size_t threadCount(const gradc_options &options);

/// Runs partitions, and spreads their kernels over the application's parallel-for or a team.
///
/// Calling the team for each kernel would cost three barriers and their system calls, which is too
/// much for kernels of a few microseconds. So one call spans a whole partition, and within it
/// shares are handed over through one cache line for each thread.
class Threads {
public:
  /// Thread i gets the memory at `scratch + i * scratchStride`.
  Threads(const gradc_options &options, std::byte *scratch, size_t scratchStride);

  int64_t run(gradc_abi_partition partition, const gradc_abi_frame &frame);
  /// Without the team, for a partition whose callbacks may want OpenMP's threads themselves.
  int64_t runAlone(gradc_abi_partition partition, const gradc_abi_frame &frame);
  /// Within runAlone, gives the application its own floating-point mode for a while.
  int64_t inCallerMode(const auto &callback) {
    if (!aloneMode)
      return callback();
    aloneMode.reset();
    const int64_t status = callback();
    aloneMode.emplace();
    return status;
  }
  /// For the partition that is running.
  void launch(gradc_abi_task task, const void *closure, int64_t maxWorkers);

private:
  enum State : uint32_t { Idle, Offered, Running, Dismissed };

  struct Launch {
    gradc_abi_task task = nullptr;
    const void *closure = nullptr;
    int64_t workers = 0;
  };

  /// Two cache lines, because processors prefetch them in pairs.
  struct alignas(128) Mailbox {
    std::atomic<State> state = Idle;
    Launch launch;
  };

  void runShare(const Launch &launch, int64_t share, int64_t thread) const;
  void offerToTeam(const Launch &launch);
  void serve(int64_t thread);

  gradc_options options;
  std::byte *scratch;
  size_t scratchStride;
  std::vector<Mailbox> mailboxes;
  Team team;
  std::optional<KernelFloatMode> aloneMode; ///< Set within runAlone.
};

} // namespace gradc::rt
