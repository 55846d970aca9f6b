#pragma once

#include "runtime/checkpoint/Base.h"
#include "runtime/trainer/RowGradient.h"
#include "runtime/trainer/WeightFile.h"
#include "runtime/trainer/Window.h"
#include "support/Properties.h"

namespace gradc::rt {

/// What has been summed since the gradients were last cleared.
struct Accumulation {
  bool started = false;
  double loss = 0;
  double lossWeight = 0;
  /// The true gradients and loss are the stored ones over this. 0 stands for 1.
  double divisor = 0;
  bool statisticsBackedUp = false;
  /// How many of the BatchLog's batches these are the sums of.
  size_t loggedBatches = 0;
  bool edited = false;  ///< The caller has set a gradient.
  bool reduced = false; ///< These are the sums of a whole group.

  double scale() const { return divisor == 0 ? 1 : 1 / divisor; }
};

/// All that a trainer remembers between calls.
class State {
public:
  using Table = std::vector<void *>;

  State(const gradc_program *descriptor, const gradc_options &options);

  Table addresses(const MemoryPlan::Table &offsets) const;
  std::byte *at(size_t offset) const { return block.data() + offset; }

  /// These act where the program runs.
  Block allocate(size_t bytes) const { return {options, bytes, device.get()}; }
  /// An entry's scratch. On a device it grows to the largest that has run, and forgets what it
  /// held.
  std::byte *workspaceFor(const gradc_abi_entry &entry);
  void copy(void *to, const void *from, size_t bytes) const;
  void zero(Region region) const;

  /// To be read.
  StoredTensor parameter(size_t index) const;
  /// The trainer's own memory for it, to be written.
  StoredTensor ownParameter(size_t index) const;
  StoredTensor gradient(size_t index) const;
  StoredTensor moment(size_t which, size_t index) const;

  void requireWeights() const;
  void requireWeight(size_t index) const;
  bool hasWeight(size_t index) const { return loaded[index]; }
  /// These two go around each write of a parameter that is no update. A value from a checkpoint
  /// or from another trainer is not taken for the initial one on trust.
  void beforeWrite(size_t index, bool mayBeInitial);
  /// The value is in the trainer's own memory, unless a mapping is given.
  void markWritten(size_t index, Mapping mapping = {});
  const Mapping &mappingOf(size_t index) const { return mappings[index]; }
  /// Gives a mapped parameter's value to the trainer's own memory.
  void unmap(size_t index);
  /// See gradc_abi_frame.page.
  void page(int64_t action, const void *start, int64_t bytes);
  /// Null unless a file that is mapped has changed.
  std::shared_ptr<const WeightFile> changedFile() const;
  /// If what trains `wasUpdated` from that file, it no longer has a value.
  void failForChange(bool wasUpdated);

  /// Moments are cleared lazily, so a trainer that never updates never touches them.
  void forgetMoments() { hasMoments = false; }
  void resetOptimizer();
  void prepareMoments();
  /// Makes the gradient buffers hold the gradients, if those are only implied zeros.
  void prepareGradients();
  /// A buffer of zeros as large as any output.
  void *zeros();

  void backUpStatistics();
  void restoreStatistics();

  const Program program;
  const gradc_options options;
  const MemoryPlan plan;
  const std::unique_ptr<Device> device; ///< Null on the CPU.

private:
  Block block;
  std::shared_ptr<void> workspaceTwin;
  size_t workspaceTwinBytes = 0;
  std::vector<bool> loaded;
  size_t missingWeights;
  std::vector<Mapping> mappings;
  /// Those that the mappings have, each once.
  std::vector<std::weak_ptr<const WeightFile>> files;
  bool isSpoiled = false;
  bool momentsAreZero;
  bool zerosAreZero;

public:
  Table parameters;
  const Table gradients;
  const std::array<Table, 2> moments;
  std::vector<RowGradient> rowGradients; ///< In the order of their parameters.
  std::vector<BaseWeight> base;          ///< For each parameter.
  bool hasMoments = false;
  gradc_settings settings;
  std::vector<double> lrScales; ///< For each parameter.
  /// Empty between partitions.
  Window window;
  gradc_progress progress{};
  Accumulation accumulation;
  Properties properties;
  /// Rises whenever the parameters change, which makes run states stale.
  uint64_t version = 0;
  /// Rises only when one is written that has no gradient, which makes reusable states stale too.
  uint64_t frozenVersion = 0;
};

} // namespace gradc::rt
