#include "runtime/group/Exchange.h"

#include <algorithm>
#include <utility>

namespace gradc::rt {
namespace {

/// Large enough to hide a network's latency, and small enough to be added up within the cache.
constexpr size_t bucketBytes = size_t{2} << 20;
constexpr size_t wordCount = size_t{1} << 16;

} // namespace

Exchange::Exchange(const gradc_group &members, size_t maxTensors)
    : members(members), words(wordCount), bucket(bucketBytes / sizeof(float)) {
  if (members.rank < 0 || members.rank >= members.size)
    fail(GRADC_INVALID_ARGUMENT, "a group of ", members.size, " has no rank ", members.rank);
  if (members.sum == nullptr)
    fail(GRADC_INVALID_ARGUMENT, "the group has no function that sums");
  pending.reserve(maxTensors);
}

void Exchange::sum(gradc_type type, std::span<std::byte> values) {
  for (size_t at = 0; at < values.size(); at += bucketBytes) {
    const size_t count = std::min(bucketBytes, values.size() - at) / elementBytes(type);
    if (const char *reason = members.sum(members.context, &values[at], count, type))
      fail(GRADC_HOST_FAILED, "rank ", rank(), " of ", size(), " lost its group: ", reason);
  }
}

void Exchange::add(gradc_type type, std::span<std::byte> values) {
  if (type == GRADC_FLOAT64 || (type == GRADC_FLOAT32 && values.size() >= bucketBytes / 4)) {
    sum(type, values);
    return;
  }
  const size_t width = elementBytes(type);
  while (!values.empty()) {
    const size_t count = std::min(values.size() / width, bucket.size() - filled);
    convertFloats(GRADC_FLOAT32, reinterpret_cast<std::byte *>(&bucket[filled]), type,
                  values.data(), count);
    pending.push_back({type, values.data(), count});
    values = values.subspan(count * width);
    filled += count;
    if (filled == bucket.size())
      flush();
  }
}

void Exchange::flush() {
  std::span sums = std::as_writable_bytes(std::span(bucket).first(std::exchange(filled, 0)));
  sum(GRADC_FLOAT32, sums);
  for (const auto &[type, values, count] : pending) {
    convertFloats(type, values, GRADC_FLOAT32, sums.data(), count);
    sums = sums.subspan(count * sizeof(float));
  }
  pending.clear();
}

void Exchange::discard() {
  pending.clear();
  filled = 0;
}

void Exchange::broadcast(std::span<std::byte> bytes) {
  // As integers, adding the others' zeros changes no bit.
  const std::span room = std::as_writable_bytes(std::span(words));
  for (size_t at = 0; at < bytes.size(); at += room.size()) {
    const std::span piece = bytes.subspan(at, std::min(room.size(), bytes.size() - at));
    const std::span whole = room.first((piece.size() + 7) / 8 * 8);
    std::ranges::fill(whole, std::byte{0});
    if (rank() == 0)
      std::ranges::copy(piece, whole.begin());
    sum(GRADC_INT64, whole);
    if (rank() != 0)
      std::ranges::copy(whole.first(piece.size()), piece.begin());
  }
}

} // namespace gradc::rt
