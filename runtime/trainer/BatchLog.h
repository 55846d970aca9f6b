#pragma once

#include "runtime/api/Arguments.h"
#include "runtime/trainer/State.h"

namespace gradc::rt {

/// The batches behind the stored gradients, where the loss adds up several means.
///
/// In one large batch each mean divides by a total of its own, which is known only after the last
/// small one. So batches first count by the first mean's weight. That is right if all weights are
/// in proportion, and otherwise the batches run again. Keeping their inputs costs less than keeping
/// a set of gradients for each mean, and at most doubles the work.
class BatchLog {
public:
  struct Batch {
    std::byte *inputs;
    std::vector<int64_t> dimensions;
    /// Their scales are those that the stored gradients have, before `scale`.
    std::vector<gradc_abi_loss_part> parts;
    int64_t randomKey = 0;
    double scale = 1;
  };

  explicit BatchLog(State &state);

  /// Keeps the inputs of the next batch, which counts once finish() has been called.
  void begin(const Arguments &arguments, int64_t randomKey, double scale);
  void finish(std::span<const gradc_abi_loss_part> parts);
  /// Points `arguments` at a batch's inputs.
  void restore(const Batch &batch, Arguments &arguments) const;

  std::span<Batch> batches() { return std::span(room).first(state.accumulation.loggedBatches); }
  /// Whether running the batches again gives the stored gradients.
  bool canReplay() const;
  /// The weight of each part in all the batches.
  std::span<double> totals();
  /// Gives the parts the scales, and the accumulation the divisor, that make one large batch with
  /// these totals. Returns whether a scale changed.
  bool rescale(std::span<const double> wanted);

private:
  void addRoom(std::byte *inputs);

  State &state;
  std::vector<Batch> room;
  std::vector<Block> overflow;
  std::vector<double> sums;
  uint64_t version = 0; ///< Of the parameters, at the first batch.
};

} // namespace gradc::rt
