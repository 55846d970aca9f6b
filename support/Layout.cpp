#include "support/Layout.h"

#include <algorithm>
#include <vector>

namespace gradc::rt {
namespace {

constexpr size_t pieceBytes = size_t{1} << 20;

/// Strides are in bytes.
struct Axis {
  size_t extent = 1;
  size_t to = 0;
  size_t from = 0;
};

template <typename Element>
void copyLoops(std::byte *to, const std::byte *from, std::span<const Axis> axes) {
  const Axis outer = axes.front();
  const Axis inner = axes.back();
  for (size_t i = 0; i < outer.extent; ++i, to += outer.to, from += outer.from) {
    if (axes.size() > 2)
      copyLoops<Element>(to, from, axes.subspan(1));
    else
      for (size_t j = 0; j < inner.extent; ++j)
        store(to + (j * inner.to), load<Element>(from + (j * inner.from)));
  }
}

/// Halves the longest axis until a tile fits in the cache, whichever side is the strided one.
void copyTiles(std::byte *to, const std::byte *from, std::span<Axis> axes, size_t width) {
  size_t count = 1;
  for (const Axis &axis : axes)
    count *= axis.extent;
  if (constexpr size_t tileElements = 4096; count > tileElements) {
    Axis &longest = *std::ranges::max_element(axes, {}, &Axis::extent);
    const size_t whole = longest.extent;
    const size_t half = whole / 2;
    longest.extent = half;
    copyTiles(to, from, axes, width);
    longest.extent = whole - half;
    copyTiles(to + (half * longest.to), from + (half * longest.from), axes, width);
    longest.extent = whole;
  } else if (width == 1) {
    copyLoops<uint8_t>(to, from, axes);
  } else if (width == 2) {
    copyLoops<uint16_t>(to, from, axes);
  } else if (width == 4) {
    copyLoops<uint32_t>(to, from, axes);
  } else {
    copyLoops<uint64_t>(to, from, axes);
  }
}

} // namespace

bool isPermuted(Shape shape, const int64_t *storageOrder) {
  return storageOrder != nullptr && !std::is_sorted(storageOrder, storageOrder + shape.size());
}

std::string storedName(std::string_view name, Shape storageOrder) {
  return concat(storedPrefix, storageOrder, "/", name);
}

void transferPieces(Direction direction, gradc_type type, Shape shape, const int64_t *storageOrder,
                    std::byte *data,
                    const std::function<void(size_t, std::span<std::byte>)> &visit) {
  const size_t total = elementCount(shape) * elementBytes(type);
  if (total == 0 || !isPermuted(shape, storageOrder)) {
    for (size_t at = 0; at < total; at += pieceBytes)
      visit(at, {data + at, std::min(pieceBytes, total - at)});
    return;
  }

  // Described for reading: from the stored layout to ONNX's.
  std::vector<Axis> axes(shape.size());
  size_t onnxStride = elementBytes(type);
  size_t storedStride = onnxStride;
  for (size_t i = shape.size(); i-- > 0;) {
    axes[i].extent = shape[i];
    axes[i].to = onnxStride;
    axes[storageOrder[i]].from = storedStride;
    onnxStride *= shape[i];
    storedStride *= shape[storageOrder[i]];
  }
  const Axis rows = axes.front();
  if (direction == Direction::Write)
    for (Axis &axis : axes)
      std::swap(axis.to, axis.from);
  // The last axis of a filter is too short for an inner loop, which then runs along the stored one.
  const size_t inner = shape.back() < shape[storageOrder[shape.size() - 1]]
                           ? storageOrder[shape.size() - 1]
                           : shape.size() - 1;
  std::rotate(axes.begin() + inner, axes.begin() + inner + 1, axes.end());
  Axis &rowAxis = inner == 0 ? axes.back() : axes.front();

  const size_t rowsInPiece = std::clamp<size_t>(pieceBytes / rows.to, 1, rows.extent);
  std::vector<std::byte> buffer(rowsInPiece * rows.to);
  for (size_t row = 0; row < rows.extent; row += rowsInPiece) {
    rowAxis.extent = std::min(rowsInPiece, rows.extent - row);
    std::byte *stored = data + (row * rows.from);
    if (direction == Direction::Read)
      copyTiles(buffer.data(), stored, axes, elementBytes(type));
    visit(row * rows.to, std::span(buffer).first(rowAxis.extent * rows.to));
    if (direction == Direction::Write)
      copyTiles(stored, buffer.data(), axes, elementBytes(type));
  }
}

} // namespace gradc::rt
