// Runs a model's frozen start once for each sample.
#pragma once

#include "train/feed/Batches.h"
#include "train/feed/FeatureStore.h"

#include <gradc/gradc.hpp>

namespace gradc::train {

class FeatureCache {
public:
  /// `mayChange` if the application can write to the samples during the run.
  FeatureCache(Trainer &trainer, gradc_phase phase, const Batches &batches, bool mayChange,
               std::shared_ptr<FeatureStore> store);

  /// 0 if the model has no features in this phase.
  size_t sampleBytes() const { return info.sample_bytes; }
  /// Reads a batch, and hands its features to the trainer, whose next call of the phase must be for
  /// it. An input that such a call does not read has only its shape.
  std::span<const DLTensor> read(std::span<const int64_t> indices);

private:
  struct Kept {
    std::optional<size_t> number;
    size_t fingerprint = 0;
  };

  /// Fills the places of these samples of the batch.
  void compute(std::span<const int64_t> indices, std::span<const size_t> places);
  std::span<std::byte> placeOf(size_t sample) {
    return std::span(features).subspan(sample * info.sample_bytes, info.sample_bytes);
  }
  size_t fingerprintOf(int64_t index);

  Trainer &trainer;
  gradc_phase phase;
  Batches batches;
  bool mayChange;
  std::shared_ptr<FeatureStore> store;
  gradc_features_info info{};
  /// A batch is filled up to this size.
  size_t leastBatch;
  std::vector<Kept> kept;
  std::vector<std::byte> features, fresh;
};

/// The batch that starts at this sample, with the cache if there is one.
inline std::span<const DLTensor> readBatch(Batches &batches, FeatureCache *cache, int64_t first,
                                           int64_t rank = 0) {
  const std::span<const int64_t> indices = batches.indicesAt(first, rank);
  return cache == nullptr || indices.empty() ? batches.at(first, rank) : cache->read(indices);
}

} // namespace gradc::train
