#pragma once

#include "runtime/trainer/Memory.h"

namespace gradc::rt {

/// The gradient of an embedding table, kept as the rows that were touched and their sums.
class RowGradient {
public:
  /// Row numbers in rising order, and a row of sums for each.
  struct Rows {
    int64_t *numbers = nullptr;
    std::byte *sums = nullptr;
  };

  RowGradient(const gradc_abi_tensor &table, const MemoryPlan::SparseTable &plan, std::byte *base,
              Device *device);

  size_t parameter() const { return index; }
  int64_t count() const { return static_cast<int64_t>(used); }
  const Rows &rows() const { return stored; }
  void clear() { used = 0; }

  /// Fails unless there is room for any rows that one more pass could touch.
  void requireRoom() const;
  /// Where a pass writes: straight into the store, unless it adds to what is there.
  const Rows &destination(bool adds) const { return adds ? incoming : stored; }
  /// Takes in what the pass wrote.
  void absorb(bool adds);

  /// Moves to new memory if there is no room for this many rows, or for all that the table has.
  void reserve(size_t rows, const gradc_options &options);
  /// On a device, brings the rows to the host. sendStored() returns them.
  void fetchStored() const;
  void sendStored() const;
  /// Adds a row of zeros for each bit of `wanted` that has no row yet. All stored rows must be
  /// among those. It changes only the host's side.
  void widen(std::span<const uint64_t> wanted, const gradc_options &options);
  std::span<std::byte> sums() const { return {stored.sums, used * rowBytes}; }

  void readDense(gradc_type type, std::byte *to, double scale) const;
  /// Keeps the rows that are not all zero, in new memory if there is no room for them.
  void writeDense(gradc_type type, const std::byte *from, double scale,
                  const gradc_options &options);

private:
  /// On a device, the host merges the rows and converts them. On the CPU these do nothing.
  void fetchSums(const Rows &rows, size_t count) const;
  size_t countWritten(const Rows &rows) const;
  size_t countMerged(size_t added) const;
  std::byte *sumsAt(const Rows &rows, size_t position) const {
    return rows.sums + (position * rowBytes);
  }

  const gradc_abi_tensor *table;
  Device *device;
  size_t index;
  size_t tableRows;
  size_t rowElements;
  size_t rowBytes;
  size_t capacity;
  size_t used = 0;
  Rows stored;
  Rows incoming;
  Block grown;
};

} // namespace gradc::rt
