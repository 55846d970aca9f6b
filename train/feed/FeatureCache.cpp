#include "train/feed/FeatureCache.h"

#include <algorithm>
#include <gradc/abi.h>
#include <utility>

namespace gradc::train {

FeatureCache::FeatureCache(Trainer &trainer, gradc_phase phase, const Batches &all, bool mayChange,
                           std::shared_ptr<FeatureStore> store)
    : trainer(trainer), phase(phase), batches(all.unshared()), mayChange(mayChange),
      store(std::move(store)), info(trainer.describeFeatures(phase, batches.smallestFrom(0))),
      // The libraries of a device choose their kernels, and so their rounding, by the batch's size.
      leastBatch(trainer.program()->device_code != nullptr ? batches.size()
                                                           : batches.smallestSize()) {
  info.sample_bytes *= batches.source().rowsOfSample();
}

size_t FeatureCache::fingerprintOf(int64_t index) {
  size_t fingerprint = 0;
  if (mayChange)
    for (const DLTensor &input : batches.read({&index, 1}))
      fingerprint =
          (fingerprint * 31) +
          std::hash<std::string_view>()(
              {static_cast<const char *>(input.data),
               rt::elementCount(rt::Shape(input.shape, input.ndim)) * input.dtype.bits / 8});
  return fingerprint;
}

void FeatureCache::compute(std::span<const int64_t> indices, std::span<const size_t> places) {
  std::vector<int64_t> missing;
  for (const size_t place : places)
    missing.push_back(indices[place]);
  missing.resize(std::max(missing.size(), leastBatch), missing.back());
  fresh.resize(missing.size() * info.sample_bytes);
  trainer.computeFeatures(phase, batches.read(missing), fresh);
  for (size_t i = 0; i < places.size(); ++i) {
    const auto own = std::span(fresh).subspan(i * info.sample_bytes, info.sample_bytes);
    std::ranges::copy(own, placeOf(places[i]).begin());
    // One that has changed is likely to change again.
    if (Kept &sample = kept[missing[i]]; !sample.number)
      sample = {store->add(own), fingerprintOf(missing[i])};
  }
}

std::span<const DLTensor> FeatureCache::read(std::span<const int64_t> indices) {
  const uint64_t version =
      trainer.describeFeatures(phase, batches.read(indices, UINT64_MAX)).version;
  if (std::exchange(info.version, version) != version)
    kept.clear();
  kept.resize(std::max<size_t>(kept.size(), std::ranges::max(indices) + 1));
  features.resize(indices.size() * info.sample_bytes);
  std::vector<size_t> missing;
  for (size_t place = 0; place < indices.size(); ++place)
    if (const Kept &sample = kept[indices[place]];
        !sample.number || sample.fingerprint != fingerprintOf(indices[place]) ||
        !store->read(*sample.number, placeOf(place)))
      missing.push_back(place);
  if (!missing.empty())
    compute(indices, missing);
  const std::span<const DLTensor> inputs = batches.read(indices, info.unread_inputs);
  trainer.useFeatures(phase, features);
  return inputs;
}

} // namespace gradc::train
