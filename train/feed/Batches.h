#pragma once

#include "train/Wording.h"
#include "train/data/Samples.h"

namespace gradc::train {

/// Some of a data set's samples, in batches.
class Batches {
public:
  /// All of them, with the largest batch size if none is given. Each batch is shared by `ranks`
  /// processes, so it may be larger than the model takes. A pair counts as one sample.
  Batches(std::shared_ptr<data::Samples> samples, std::optional<int64_t> size, int64_t ranks = 1);

  /// The same samples, in batches that one process takes whole.
  Batches unshared() const;

  /// Moves a random part, the same in every run, into a set of its own.
  Batches splitOff(double fraction);
  /// The order depends on nothing but these two, so a resumed run finds it again.
  void shuffle(uint64_t seed, int64_t epoch);
  void putInOrder();

  /// Pads samples of different lengths to the longest of all, and not to that of their batch.
  void keepOneLength() { isTight = false; }
  /// Augments the pictures of the batches that follow.
  void vary(data::Variation next) { variation = next; }
  const data::Samples &source() const { return *samples; }

  /// For BatchNorm, whose statistics are worthless from very few samples: a short last batch shares
  /// evenly with the one before, and neither a batch nor a rank's part of it is one sample.
  void avoidTinyBatches();

  int64_t size() const { return batchSize; }
  int64_t smallestSize() const { return samples->batchAxis().min; }
  int64_t sampleCount() const { return std::ssize(order); }
  /// How many batches there are from this sample on. A rest below the model's minimum shares with
  /// the batch before, or else is left out.
  int64_t countFrom(int64_t first) const;
  /// Fails if there is no batch, and warns if samples are left out.
  void requireUsable(std::string_view what, const Notes &note) const;
  /// A rank's part of the batch that starts at this sample, which is empty if the rank sits it out.
  std::span<const int64_t> indicesAt(int64_t first, int64_t rank = 0) const;
  /// The views last until the next are taken. See Samples::batch.
  std::span<const DLTensor> read(std::span<const int64_t> indices, uint64_t unread = 0);
  /// It also starts on the batch after.
  std::span<const DLTensor> at(int64_t first, int64_t rank = 0);
  /// How many samples are in no batch, at the end.
  int64_t restCount() const;
  /// A batch of the smallest size. Past the end, it is filled up with copies of the last sample.
  std::span<const DLTensor> smallestFrom(int64_t first);

private:
  /// Whether a last batch of so many samples shares with the one before.
  bool isEvenedOut(int64_t rest) const;
  /// How many ranks can have a part of so many samples, and how many of those they can take.
  std::pair<int64_t, int64_t> partsAndSamples(int64_t count) const;

  std::shared_ptr<data::Samples> samples;
  int64_t ranks;
  int64_t batchSize;
  int64_t leastPart = samples->batchAxis().min;
  bool avoidsTiny = false;
  bool isTight = true;
  std::optional<data::Variation> variation;
  std::vector<int64_t> order;
};

} // namespace gradc::train
