#include "train/feed/DataCheck.h"

#include "support/Digest.h"
#include "train/data/WatchedFile.h"
#include "train/data/pictures/Pictures.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace gradc::train {
namespace {

constexpr size_t blockElements = 8192;

/// Converting is a check in itself. Returns the first element that is not finite.
std::optional<size_t> scanFloats(const data::Array &array, gradc_type type) {
  const size_t width = rt::elementBytes(type);
  if (!rt::isFloat(array.type) && rt::elementBytes(array.type) < width)
    return std::nullopt;
  std::vector<std::byte> block(blockElements * width);
  std::optional<size_t> found;
  for (size_t first = 0, count = rt::elementCount(array.shape); first < count;
       first += blockElements) {
    const size_t size = std::min(blockElements, count - first);
    array.read(first, size, type, block.data());
    if (!found && !rt::allFinite(type, std::span(block).first(size * width)))
      for (size_t i = size; i-- > 0;)
        found = std::isfinite(rt::loadFloat(type, &block[i * width])) ? found : first + i;
  }
  return found;
}

/// Returns the elements that a check of the model might refuse: the extremes, unless they are known
/// to be valid indices, and the first label that is none of the model's classes.
std::vector<size_t> scanIntegers(const data::Array &array, const data::InputSpec &input,
                                 std::pair<int64_t, int64_t> valid,
                                 std::optional<int64_t> ignored) {
  std::vector<int64_t> block(blockElements);
  auto *bytes = reinterpret_cast<std::byte *>(block.data());
  std::pair<int64_t, std::optional<size_t>> lowest{valid.first, std::nullopt};
  std::pair<int64_t, std::optional<size_t>> highest{valid.second - 1, std::nullopt};
  const std::vector<int64_t> &classes = input.classNumbers;
  for (size_t first = 0, count = rt::elementCount(array.shape); first < count;
       first += blockElements) {
    const size_t size = std::min(blockElements, count - first);
    array.read(first, size, input.type, bytes);
    if (input.type == GRADC_UINT64)
      continue;
    if (input.type != GRADC_INT64)
      array.read(first, size, GRADC_INT64, bytes);
    for (size_t i = 0; i < size; ++i) {
      if (block[i] == ignored)
        continue;
      if (!classes.empty() && std::ranges::find(classes, block[i]) == classes.end())
        return {first + i};
      if (block[i] < lowest.first)
        lowest = {block[i], first + i};
      if (block[i] > highest.first)
        highest = {block[i], first + i};
    }
  }
  std::vector<size_t> elements;
  for (const auto &element : {lowest.second, highest.second})
    if (element)
      elements.push_back(*element);
  return elements;
}

/// 0 for an array that all samples share.
int64_t sampleOf(size_t element, const data::Array &array, size_t axis, int64_t samples) {
  if (array.starts) {
    const auto place =
        static_cast<int64_t>(element / rt::elementCount(rt::Shape(array.shape).subspan(2)));
    return std::ranges::upper_bound(*array.starts, place) - array.starts->begin() - 1;
  }
  if (axis >= array.shape.size() || array.shape[axis] != samples)
    return 0;
  return static_cast<int64_t>(element /
                              rt::elementCount(rt::Shape(array.shape).subspan(axis + 1))) %
         samples;
}

} // namespace

Json fingerprintsOf(const data::Arrays &arrays) {
  Json fingerprints;
  for (const auto &[input, array] : arrays) {
    rt::Digest digest;
    data::forEachPiece(array.pictures ? rt::asBytes(array.pictures->identity()) : array.data,
                       [&](rt::Bytes piece) { digest.add(piece); });
    if (array.starts)
      digest.add(std::as_bytes(std::span(*array.starts)));
    fingerprints[input] = concat(array.type, " ", digest.value());
  }
  return fingerprints;
}

void checkData(Trainer &trainer, const Model &model, const OpenData &set, int64_t batchSize,
               std::string_view what) {
  const data::Arrays &arrays = set.arrays;
  const int64_t count = set.samples->count();
  const data::AxisSpec &range = set.samples->batchAxis();
  const auto evaluateFrom = [&](int64_t sample, int64_t size, gradc_result &result) {
    std::vector<int64_t> indices(std::clamp(size, range.min, range.max));
    for (int64_t &index : indices)
      index = sample++ % count;
    const auto batch = set.samples->batch({.indices = indices, .isTight = true});
    return gradc_eval_step(trainer.handle(), batch.data(), batch.size(), nullptr, 0, &result);
  };
  // A small batch costs little time and memory. Only a real one can tell that a shape is wrong.
  const auto lossAt = [&](int64_t sample) {
    gradc_result result{};
    gradc_status status = evaluateFrom(sample, 1, result);
    if (status == GRADC_INVALID_ARGUMENT)
      status = evaluateFrom(sample, std::min(batchSize, count), result);
    if (status != GRADC_OK)
      rt::fail(status, "in the ", what, ": ", gradc_last_error());
    return result.loss;
  };
  lossAt(0); // All samples have one shape.

  const auto inputs = model.inputs();
  const bool isStacked = data::areStacked(inputs, arrays);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const data::InputSpec &input = inputs[i];
    if (!arrays.contains(input.name))
      continue;
    const data::Array &array = arrays.at(input.name);
    const auto sample = [&](size_t element) {
      const int64_t rows = set.samples->rowsOfSample();
      return sampleOf(element, array, isStacked ? 0 : input.sampleAxis.value_or(0), count * rows) /
             rows;
    };
    if (array.pictures) {
      array.pictures->requireIntact();
    } else if (!rt::isFloat(input.type)) {
      // Without a known limit, only the values of a mask are above suspicion.
      const int64_t limit = model.manifest().at("inputs").at(i).value("index_limit", int64_t{2});
      const bool isLabels = input.lossOnly || input.isOwnLabels;
      for (const size_t element :
           scanIntegers(array.stored(), input, {isLabels && model.hasLoss("ctc") ? 1 : 0, limit},
                        isLabels ? std::optional(model.ignoredLabel()) : std::nullopt))
        lossAt(sample(element));
    } else if (const auto element = scanFloats(array.stored(), input.type);
               element && trainer.settings().skip_non_finite == 0 &&
               !std::isfinite(lossAt(sample(*element)))) {
      refuse(array.label, " has a value that is not finite at sample ", sample(*element),
             ", and so is the loss there: mend the ", what, ", or give --skip-non-finite");
    }
  }
}

void requireValidLabel(const Model &model, Batches &batches, std::string_view what) {
  for (const std::string &loss : model.losses())
    if (!loss.starts_with("cross-entropy") && !loss.starts_with("causal-lm"))
      return;
  const auto inputs = model.inputs();
  const int64_t ignored = model.ignoredLabel();
  std::string labels;
  for (int64_t first = 0; first < batches.sampleCount(); first += batches.smallestSize()) {
    const auto batch = batches.smallestFrom(first);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].lossOnly || inputs[i].type != GRADC_INT64)
        continue;
      if (batch[i].data == nullptr) // The model derives them.
        return;
      const std::span values(static_cast<const int64_t *>(batch[i].data),
                             rt::elementCount(rt::Shape(batch[i].shape, batch[i].ndim)));
      if (std::ranges::any_of(values, [&](int64_t label) { return label != ignored; }))
        return;
      labels = inputs[i].name;
    }
    if (labels.empty())
      return;
  }
  refuse("the ", what, " has no valid label: every value of '", labels, "' is ", ignored,
         ", which the loss ignores");
}

} // namespace gradc::train
