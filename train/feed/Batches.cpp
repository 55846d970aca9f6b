#include "train/feed/Batches.h"

#include "train/data/WatchedFile.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace gradc::train {

Batches::Batches(std::shared_ptr<data::Samples> all, std::optional<int64_t> size, int64_t ranks)
    : samples(std::move(all)), ranks(ranks),
      batchSize(
          size.value_or(std::max(samples->batchAxis().max, ranks * samples->batchAxis().min))),
      order(samples->count()) {
  const data::AxisSpec &range = samples->batchAxis();
  // A batch with room for all the rows of one whole sample is that sample.
  if (samples->isOneWhole() && ranks == 1 && batchSize >= samples->rowCount())
    batchSize = 1;
  if ((samples->isOneWhole() || samples->isStacked()) && batchSize > ranks)
    samples->refuseWithoutAxis(concat("--batch-size is ", batchSize));
  const int64_t rows = samples->rowsOfSample();
  const std::string compiled =
      concat("the model was compiled for batches of ", rows * range.min, "..", rows * range.max);
  if (ranks > 1 && partsAndSamples(batchSize).second != batchSize)
    refuse(compiled, ", so ", ranks, " ranks cannot share ", rows * batchSize,
           ": change --batch-size, or compile with --batch 1..",
           rows * (((batchSize - 1) / ranks) + 1));
  if (ranks == 1 && !range.admits(batchSize))
    refuse(compiled, ", not ", rows * batchSize,
           ": change --batch-size, or compile with --batch 1..", rows * batchSize);
  std::iota(order.begin(), order.end(), 0);
}

std::pair<int64_t, int64_t> Batches::partsAndSamples(int64_t count) const {
  const data::AxisSpec &range = samples->batchAxis();
  const int64_t parts = std::min(ranks, count / leastPart);
  return {parts, std::min(count, parts * range.max)};
}

Batches Batches::unshared() const {
  Batches own = *this;
  own.ranks = 1;
  own.leastPart = samples->batchAxis().min;
  own.avoidsTiny = false;
  own.variation.reset();
  own.batchSize = std::min(batchSize, samples->batchAxis().max);
  return own;
}

Batches Batches::splitOff(double fraction) {
  if (samples->isOneWhole())
    samples->refuseWithoutAxis("--eval-split holds samples out");
  shuffle(0, -1);
  Batches part = *this;
  const auto count = std::lround(fraction * static_cast<double>(order.size()));
  part.order.resize(count);
  order.erase(order.begin(), order.begin() + count);
  std::ranges::sort(part.order);
  std::ranges::sort(order);
  return part;
}

void Batches::putInOrder() { std::ranges::sort(order); }

void Batches::shuffle(uint64_t seed, int64_t epoch) {
  // The standard fixes this generator and its seeding, but not what std::shuffle does with them.
  std::seed_seq sequence{seed, seed >> 32, static_cast<uint64_t>(epoch)};
  std::mt19937_64 random(sequence);
  putInOrder();
  for (size_t i = order.size(); i > 1; --i)
    std::swap(order[i - 1], order[random() % i]);
}

void Batches::avoidTinyBatches() {
  avoidsTiny = std::min({batchSize / ranks, samples->batchAxis().max, sampleCount()}) >= 2;
  if (avoidsTiny)
    leastPart = std::max<int64_t>(leastPart, 2);
}

bool Batches::isEvenedOut(int64_t rest) const {
  if (rest <= 0 || sampleCount() <= batchSize ||
      (rest >= leastPart && (!avoidsTiny || rest >= batchSize / 4)))
    return false;
  const int64_t half = (batchSize + rest) / 2;
  const auto isTakenWhole = [&](int64_t count) { return partsAndSamples(count).second == count; };
  return isTakenWhole(half) && isTakenWhole(batchSize + rest - half);
}

int64_t Batches::restCount() const {
  const int64_t last = sampleCount() % batchSize;
  return isEvenedOut(last) ? 0 : last - partsAndSamples(last).second;
}

int64_t Batches::countFrom(int64_t first) const {
  const int64_t left = std::max<int64_t>(sampleCount() - first, 0);
  const int64_t rest = left % batchSize;
  return (left / batchSize) + (rest >= leastPart || isEvenedOut(rest) ? 1 : 0);
}

void Batches::requireUsable(std::string_view what, const Notes &note) const {
  const int64_t min = samples->batchAxis().min;
  if (countFrom(0) == 0)
    refuse("the ", what, " has ", counted(sampleCount(), "sample"), ", and a batch needs ", min);
  if (const int64_t rest = restCount(); rest != 0)
    note("warning: each pass over the ", what, " leaves out ", counted(rest, "sample"),
         leastPart > min
             ? ", because BatchNorm needs 2: choose another --batch-size"
             : concat(", because a batch needs ", min, ": compile with --batch 1..", batchSize));
}

std::span<const int64_t> Batches::indicesAt(int64_t first, int64_t rank) const {
  const int64_t left = sampleCount() - first;
  int64_t wanted = std::min(batchSize, left);
  if (isEvenedOut(left - batchSize)) {
    wanted = left - (left / 2);
  } else if (isEvenedOut(left)) {
    wanted = (batchSize + left) / 2;
    first = sampleCount() - wanted;
  }
  const auto [parts, count] = partsAndSamples(wanted);
  if (rank >= parts)
    return {};
  const int64_t least = count / parts;
  const int64_t larger = count % parts;
  return std::span(order).subspan(first + (rank * least) + std::min(rank, larger),
                                  least + (rank < larger ? 1 : 0));
}

std::span<const DLTensor> Batches::at(int64_t first, int64_t rank) {
  const std::span<const DLTensor> batch = read(indicesAt(first, rank));
  if (countFrom(first + batchSize) != 0)
    samples->prepare({.indices = indicesAt(first + batchSize, rank), .variation = variation});
  return batch;
}

std::span<const DLTensor> Batches::smallestFrom(int64_t first) {
  std::vector<int64_t> indices(smallestSize());
  for (int64_t &index : indices)
    index = order[std::min(first++, sampleCount() - 1)];
  return read(indices);
}

std::span<const DLTensor> Batches::read(std::span<const int64_t> indices, uint64_t unread) {
  if (indices.empty())
    return {};
  const std::span<const DLTensor> batch = samples->batch({indices, unread, isTight, variation});
  data::requireUnchangedFiles();
  return batch;
}

} // namespace gradc::train
