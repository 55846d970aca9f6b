// Pictures in files, decoded a batch at a time on threads of their own.
#pragma once

#include "train/data/pictures/Preprocessing.h"

#include <future>

namespace gradc::data {

class Pictures {
public:
  /// `names` are within `folder`.
  Pictures(std::string folder, std::vector<std::string> names, Preprocessing how,
           bool channelsLast);

  /// Of a batch of so many.
  std::vector<int64_t> shapeOf(size_t count) const;
  /// Tells one set from another, by the names and sizes of the files and by their preprocessing.
  const std::string &identity() const { return fingerprint; }
  /// Decodes every file, and names those that are damaged.
  void requireIntact() const;

  /// Starts on a batch, and returns at once.
  void prepare(std::span<const int64_t> indices, std::optional<Variation> variation);
  /// The same pictures and variation always give the same values.
  Array batch(std::span<const int64_t> indices, std::optional<Variation> variation);

  const std::string folder;
  const std::vector<std::string> names;
  /// What a variation does.
  Augmentation augmentation;

private:
  Array decode(std::span<const int64_t> indices, std::optional<Variation> variation) const;

  Preprocessing how;
  bool channelsLast;
  std::string fingerprint;
  std::pair<std::vector<int64_t>, std::optional<Variation>> expected;
  /// Last, so that its thread ends before what it reads.
  std::future<Array> pending;
};

} // namespace gradc::data
