#include "runtime/trainer/RowGradient.h"

#include <algorithm>

namespace gradc::rt {
namespace {

RowGradient::Rows rowsAt(std::byte *numbers, std::byte *sums) {
  return {reinterpret_cast<int64_t *>(numbers), sums};
}

void addFloats(gradc_type type, std::byte *to, const std::byte *from, size_t count) {
  if (type == GRADC_FLOAT32) {
    auto *sums = reinterpret_cast<float *>(to);
    std::transform(sums, sums + count, reinterpret_cast<const float *>(from), sums, std::plus());
    return;
  }
  for (size_t at = 0; at < count * elementBytes(type); at += elementBytes(type))
    storeFloat(type, to + at, loadFloat(type, to + at) + loadFloat(type, from + at));
}

} // namespace

RowGradient::RowGradient(const gradc_abi_tensor &table, const MemoryPlan::SparseTable &plan,
                         std::byte *base, Device *device)
    : table(&table), device(device), index(plan.parameter), tableRows(table.max_shape[0]),
      rowElements(elementCount(maxShape(table).subspan(1))),
      rowBytes(rowElements * elementBytes(typeOf(table))), capacity(plan.capacity),
      stored(rowsAt(base + plan.stored.numbers, base + plan.stored.sums)),
      incoming(rowsAt(base + plan.incoming.numbers, base + plan.incoming.sums)) {
  if (table.storage_order != nullptr &&
      !std::is_sorted(table.storage_order, table.storage_order + table.rank))
    fail(GRADC_INCOMPATIBLE, "table '", table.name,
         "' is permuted, which this runtime cannot handle");
}

void RowGradient::requireRoom() const {
  if (std::min<uint64_t>(used + table->max_rows, tableRows) > capacity)
    fail(GRADC_INVALID_STATE, "the gradient of '", table->name, "' has ", used, " rows, room for ",
         capacity, ", and a step may add ", table->max_rows,
         ": call zero_grad, or make the trainer with a larger accumulated_steps");
}

void RowGradient::fetchSums(const Rows &rows, size_t count) const {
  if (device != nullptr)
    device->download(rows.sums, count * rowBytes);
}

void RowGradient::sendStored() const {
  if (device == nullptr)
    return;
  device->upload(stored.numbers, used * sizeof(int64_t));
  device->upload(stored.sums, used * rowBytes);
}

void RowGradient::fetchStored() const { fetchSums(stored, used); }

void RowGradient::reserve(size_t rows, const gradc_options &options) {
  rows = std::min(rows, tableRows);
  if (rows <= capacity)
    return;
  const size_t numberBytes = ((rows * sizeof(int64_t)) | (GRADC_ABI_ALIGNMENT - 1)) + 1;
  Block larger(options, numberBytes + (rows * rowBytes), device);
  const Rows moved = rowsAt(larger.data(), larger.data() + numberBytes);
  std::copy_n(stored.numbers, used, moved.numbers);
  std::ranges::copy(sums(), moved.sums);
  grown = std::move(larger);
  stored = moved;
  capacity = rows;
}

void RowGradient::widen(std::span<const uint64_t> wanted, const gradc_options &options) {
  size_t total = 0;
  for (const uint64_t bits : wanted)
    total += std::popcount(bits);
  reserve(total, options);
  size_t old = used;
  size_t next = used = total;
  for (size_t word = wanted.size(); word-- > 0;) {
    for (uint64_t bits = wanted[word]; bits != 0; bits ^= std::bit_floor(bits)) {
      const auto row = static_cast<int64_t>((64 * word) + std::bit_width(bits) - 1);
      std::byte *to = sumsAt(stored, --next);
      if (old > 0 && stored.numbers[old - 1] == row)
        std::memmove(to, sumsAt(stored, --old), rowBytes);
      else
        std::memset(to, 0, rowBytes);
      stored.numbers[next] = row;
    }
  }
}

size_t RowGradient::countWritten(const Rows &rows) const {
  if (device != nullptr)
    device->download(rows.numbers, table->max_rows * sizeof(int64_t));
  const std::span numbers(rows.numbers, table->max_rows);
  return std::ranges::partition_point(numbers, [](int64_t row) { return row >= 0; }) -
         numbers.begin();
}

size_t RowGradient::countMerged(size_t added) const {
  size_t total = used;
  size_t old = 0;
  for (const int64_t row : std::span(incoming.numbers, added)) {
    while (old < used && stored.numbers[old] < row)
      ++old;
    total += old < used && stored.numbers[old] == row ? 0 : 1;
  }
  return total;
}

void RowGradient::absorb(bool adds) {
  if (!adds) {
    used = countWritten(stored);
    return;
  }
  // Merging from the end moves each stored row at most once, and never over one still needed.
  size_t added = countWritten(incoming);
  size_t old = used;
  fetchSums(stored, old);
  fetchSums(incoming, added);
  used = countMerged(added);
  for (size_t next = used; added > 0;) {
    --next;
    const int64_t row = incoming.numbers[added - 1];
    if (old > 0 && stored.numbers[old - 1] >= row) {
      stored.numbers[next] = stored.numbers[--old];
      std::memmove(sumsAt(stored, next), sumsAt(stored, old), rowBytes);
      if (stored.numbers[next] == row)
        addFloats(typeOf(*table), sumsAt(stored, next), sumsAt(incoming, --added), rowElements);
    } else {
      stored.numbers[next] = row;
      std::memcpy(sumsAt(stored, next), sumsAt(incoming, --added), rowBytes);
    }
  }
  sendStored();
}

void RowGradient::readDense(gradc_type type, std::byte *to, double scale) const {
  const size_t denseRowBytes = rowElements * elementBytes(type);
  std::fill_n(to, tableRows * denseRowBytes, std::byte{0});
  fetchSums(stored, used);
  for (size_t i = 0; i < used; ++i)
    convertFloats(type, to + (stored.numbers[i] * denseRowBytes), typeOf(*table), sumsAt(stored, i),
                  rowElements, scale);
}

void RowGradient::writeDense(gradc_type type, const std::byte *from, double scale,
                             const gradc_options &options) {
  const size_t denseRowBytes = rowElements * elementBytes(type);
  std::vector<int64_t> touched;
  for (size_t row = 0; row < tableRows; ++row)
    if (std::ranges::any_of(Bytes(from + (row * denseRowBytes), denseRowBytes),
                            [](std::byte byte) { return byte != std::byte{0}; }))
      touched.push_back(static_cast<int64_t>(row));

  if (touched.size() > capacity)
    reserve(tableRows, options);
  used = touched.size();
  for (size_t i = 0; i < used; ++i) {
    stored.numbers[i] = touched[i];
    convertFloats(typeOf(*table), sumsAt(stored, i), type, from + (touched[i] * denseRowBytes),
                  rowElements, scale);
  }
  sendStored();
}

} // namespace gradc::rt
