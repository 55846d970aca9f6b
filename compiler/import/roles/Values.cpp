#include "compiler/import/roles/Values.h"

#include "compiler/import/edits/ModelEditor.h"

using namespace mlir;

namespace gradc::importer {
namespace {

Repetition asGather(const StoredTensor &data) {
  size_t width = byteWidth(data.type);
  std::map<uint64_t, int64_t> placeOf;
  std::vector<int64_t> places;
  std::vector<std::byte> distinct;
  for (int64_t i = 0; i < data.elements(); ++i) {
    auto [entry, isNew] =
        placeOf.try_emplace(std::bit_cast<uint64_t>(data.real(i)), placeOf.size());
    if (isNew)
      llvm::append_range(distinct, data.bytes.data.slice(i * width, width));
    places.push_back(entry->second);
  }
  return {"Gather",
          {data.type, {std::ssize(placeOf)}, ownBytes(std::move(distinct))},
          integerTensor(data.shape, places)};
}

/// Also a wider type that was filled from such a checkpoint.
bool isHalfPrecision(const StoredTensor &data) {
  constexpr uint64_t finerBits = (uint64_t{1} << 42) - 1;
  return llvm::all_of(llvm::seq(std::min<int64_t>(data.elements(), 256)), [&](int64_t i) {
    return (std::bit_cast<uint64_t>(data.real(i)) & finerBits) == 0;
  });
}

bool hasRepeats(const StoredTensor &data) {
  // Half precision has so few values that only a short stretch is free of chance repeats.
  int64_t count = std::min<int64_t>(data.elements(), isHalfPrecision(data) ? 32 : 1 << 16);
  std::set<uint64_t> distinct;
  for (int64_t i = 0; i < count; ++i)
    distinct.insert(std::bit_cast<uint64_t>(data.real(i)));
  auto repeatsAlong = [&](size_t axis) {
    return count > 0 && data.shape[axis] > 1 && onlySlice(data, axis);
  };
  return std::ssize(distinct) < count - count / 10 ||
         llvm::any_of(llvm::seq(data.shape.size()), repeatsAlong);
}

} // namespace

std::optional<StoredTensor> onlySlice(const StoredTensor &data, size_t axis) {
  size_t run = byteWidth(data.type);
  for (int64_t extent : llvm::drop_begin(data.shape, axis + 1))
    run *= extent;
  std::vector<std::byte> kept;
  for (ArrayRef<std::byte> rest = data.bytes.data; !rest.empty();) {
    ArrayRef<std::byte> slices = rest.take_front(run * data.shape[axis]);
    if (slices.drop_front(run) != slices.drop_back(run))
      return std::nullopt;
    llvm::append_range(kept, slices.take_front(run));
    rest = rest.drop_front(slices.size());
  }
  StoredTensor slice{data.type, data.shape, ownBytes(std::move(kept))};
  slice.shape[axis] = 1;
  return slice;
}

bool hasCopies(const StoredTensor &data) {
  // The elements of a fresh parameter are all equal, so there a batch axis is the only sign.
  if (data.isSplat())
    return data.shape.size() > 1 && data.shape[0] > 1 && data.shape[0] < data.elements();
  return hasRepeats(data);
}

bool isCopyOf(const StoredTensor &a, const StoredTensor &b) {
  return a.type == b.type && a.shape == b.shape && a.bytes.data == b.bytes.data;
}

bool isTransposeOf(const StoredTensor &a, const StoredTensor &b) {
  if (a.type != b.type || a.shape.size() != 2 || !llvm::equal(a.shape, llvm::reverse(b.shape)))
    return false;
  constexpr int64_t band = 64; // So that both sides stay in the cache.
  int64_t rows = a.shape[0];
  int64_t columns = a.shape[1];
  int64_t width = byteWidth(a.type);
  for (int64_t first = 0; first < rows; first += band)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = first; row < std::min(first + band, rows); ++row)
        if (std::memcmp(&a.bytes.data[(row * columns + column) * width],
                        &b.bytes.data[(column * rows + row) * width], width) != 0)
          return false;
  return true;
}

bool isZero(const StoredTensor &data, int64_t first, int64_t count) {
  return llvm::all_of(llvm::seq(first, first + count),
                      [&](int64_t i) { return data.real(i) == 0; });
}

std::optional<int64_t> onlyZeroRow(const StoredTensor &table) {
  std::optional<int64_t> found;
  if (table.shape.size() != 2 || table.shape[0] < 2 || table.shape[1] == 0)
    return found;
  for (int64_t row = 0; row < table.shape[0]; ++row)
    if (isZero(table, row * table.shape[1], table.shape[1]) && std::exchange(found, row))
      return std::nullopt;
  return found;
}

bool holdsInfinity(const StoredTensor &data) {
  double largest = data.type == DataType::Float16 ? 6e4 : 1e30;
  return llvm::any_of(llvm::seq(std::min<int64_t>(data.elements(), 1 << 16)),
                      [&](int64_t i) { return std::abs(data.real(i)) >= largest; });
}

std::optional<Repetition> findRepetition(const StoredTensor &data) {
  bool isSplat = data.isSplat();
  StoredTensor source = data;
  for (size_t axis = 0; axis < (isSplat ? 1 : data.shape.size()); ++axis)
    source = onlySlice(source, axis).value_or(source);
  if (!isSplat && hasRepeats(source))
    return isHalfPrecision(data) ? std::nullopt : std::optional(asGather(data));
  return Repetition{"Expand", source, integerTensor({std::ssize(data.shape)}, data.shape)};
}

} // namespace gradc::importer
