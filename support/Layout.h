// Tensors whose axes lie in memory in another order, and how NAME.safetensors holds them.
#pragma once

#include "support/Elements.h"

#include <functional>

namespace gradc::rt {

/// An order lists the axes from outermost to innermost, and may be null.
bool isPermuted(Shape shape, const int64_t *storageOrder);

enum class Direction : uint8_t { Read, Write };

/// Visits a tensor as if it were row-major, about a megabyte at a time, each piece with its offset.
void transferPieces(Direction direction, gradc_type type, Shape shape, const int64_t *storageOrder,
                    std::byte *data,
                    const std::function<void(size_t, std::span<std::byte>)> &visit);

/// The metadata of a file that the compiler wrote to be mapped has this key.
constexpr const char *mappedKey = "mapped";
/// Such a file has a second copy of each mapped weight that is permuted, under this name. The
/// metadata of that name has the digests of the weight and of the copy, with a space between.
constexpr std::string_view storedPrefix = "stored/";
std::string storedName(std::string_view name, Shape storageOrder);

} // namespace gradc::rt
