#include "train/data/Array.h"

#include "train/data/WatchedFile.h"
#include "train/data/pictures/Pictures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace gradc::data {
namespace {

using namespace rt;

constexpr size_t blockElements = 1024;

bool isHalf(gradc_type type) { return isFloat(type) && elementBytes(type) == 2; }

/// Calls `visit` with a value of the C++ type that stands for `type`. A half goes as a float.
void dispatch(gradc_type type, const auto &visit) {
  const auto either = [&]<typename Signed>(Signed) {
    typeCode(type) == kDLInt ? visit(Signed{}) : visit(std::make_unsigned_t<Signed>{});
  };
  if (isFloat(type))
    type == GRADC_FLOAT64 ? visit(double{}) : visit(float{});
  else if (elementBytes(type) == 1)
    either(int8_t{});
  else if (elementBytes(type) == 2)
    either(int16_t{});
  else if (elementBytes(type) == 4)
    either(int32_t{});
  else
    either(int64_t{});
}

template <typename To, typename From>
bool fits(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::integral<From> && std::integral<To>)
    return std::in_range<To>(value);
  else if constexpr (std::integral<To>)
    return value >= static_cast<From>(Limits::min()) &&
           value < std::ldexp(From{1}, Limits::digits) && std::trunc(value) == value;
  else if constexpr (std::numeric_limits<From>::digits <= Limits::digits)
    return true;
  else if constexpr (std::integral<From>)
    return static_cast<long double>(static_cast<To>(value)) == static_cast<long double>(value);
  else
    return !std::isfinite(value) || std::abs(value) <= Limits::max();
}

/// Returns how many were converted before the first that does not fit.
template <typename To, typename From>
size_t convert(std::byte *to, const std::byte *from, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const auto value = load<From>(from + (i * sizeof(From)));
    if (!fits<To>(value))
      return i;
    store(to + (i * sizeof(To)), static_cast<To>(value));
  }
  return count;
}

size_t narrowToHalf(gradc_type type, std::byte *to, const std::byte *floats, size_t count,
                    bool exact) {
  for (size_t i = 0; i < count; ++i) {
    const double value = load<float>(floats + (i * 4));
    storeFloat(type, to + (i * 2), value);
    const double stored = loadFloat(type, to + (i * 2));
    if (exact ? stored != value : std::isfinite(stored) != std::isfinite(value))
      return i;
  }
  return count;
}

size_t convertBlock(gradc_type toType, std::byte *to, gradc_type fromType, const std::byte *from,
                    size_t count) {
  std::array<std::byte, blockElements * 4> floats;
  if (isHalf(fromType)) {
    convertFloats(GRADC_FLOAT32, floats.data(), fromType, from, count);
    from = floats.data();
  }
  dispatch(fromType, [&]<typename From>(From) {
    dispatch(toType, [&]<typename To>(To) {
      count = convert<To, From>(isHalf(toType) ? floats.data() : to, from, count);
    });
  });
  if (isHalf(toType))
    return narrowToHalf(toType, to, floats.data(), count, !isFloat(fromType));
  if (toType == GRADC_BOOL)
    return std::find_if(to, to + count, [](std::byte b) { return b > std::byte{1}; }) - to;
  return count;
}

std::vector<int64_t> unravel(size_t index, Shape shape) {
  std::vector<int64_t> position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    position[axis] = static_cast<int64_t>(index % shape[axis]);
  return position;
}

size_t columnMajorIndex(size_t rowMajorIndex, Shape shape) {
  size_t index = 0;
  for (size_t axis = shape.size(); axis-- > 0; rowMajorIndex /= shape[axis])
    index = (index * shape[axis]) + (rowMajorIndex % shape[axis]);
  return index;
}

std::string valueText(gradc_type type, const std::byte *element) {
  if (isFloat(type))
    return concat(loadFloat(type, element));
  std::string text;
  dispatch(type, [&]<typename T>(T) { text = concat(+load<T>(element)); });
  return text;
}

} // namespace

Array Array::stored() const {
  Array flat = *this;
  if (starts) {
    flat.starts = nullptr;
    flat.shape.erase(flat.shape.begin());
    flat.shape.front() = starts->back();
  }
  return flat;
}

void Array::readPadded(size_t first, size_t count, gradc_type to, std::byte *out) const {
  const Array flat = stored();
  const Buffer filler = Array{.label = concat("the padding of ", label),
                              .type = GRADC_INT64,
                              .data = std::as_bytes(std::span(&padding, 1))}
                            .toBuffer(to);
  const size_t place = elementCount(Shape(shape).subspan(2));
  const size_t row = shape[1] * place;
  for (size_t at = first; at < first + count;) {
    const auto sample = static_cast<int64_t>(at / row);
    const size_t start = at % row;
    const size_t end = std::min(row, start + first + count - at);
    const size_t real = std::clamp<size_t>(lengthOf(sample) * place, start, end) - start;
    flat.read(((*starts)[sample] * place) + start, real, to, out);
    out += real * elementBytes(to);
    for (size_t i = start + real; i < end; ++i)
      out = std::ranges::copy(filler.bytes, out).out;
    at += end - start;
  }
}

void Array::read(size_t first, size_t count, gradc_type to, std::byte *out) const {
  if (starts)
    return readPadded(first, count, to, out);
  if (pictures) {
    const size_t row = elementCount(Shape(shape).subspan(1));
    std::vector<int64_t> indices(((first % row) + count + row - 1) / row);
    std::iota(indices.begin(), indices.end(), first / row);
    return pictures->batch(indices, {}).read(first % row, count, to, out);
  }
  const size_t width = elementBytes(type);
  std::array<std::byte, blockElements * 8> block;
  for (size_t done = 0; done < count; done += blockElements) {
    const size_t size = std::min(blockElements, count - done);
    const std::byte *from = data.data() + ((first + done) * width);
    if (!columnMajor)
      willRead({from, size * width});
    if (bigEndian || columnMajor) {
      for (size_t i = 0; i < size; ++i) {
        const size_t index = first + done + i;
        const Bytes element =
            data.subspan((columnMajor ? columnMajorIndex(index, shape) : index) * width, width);
        if (columnMajor)
          willRead(element);
        bigEndian ? std::reverse_copy(element.begin(), element.end(), &block[i * width])
                  : std::copy(element.begin(), element.end(), &block[i * width]);
      }
      from = block.data();
    }

    std::byte *target = out + (done * elementBytes(to));
    if (to == type && to != GRADC_BOOL)
      std::memcpy(target, from, size * width);
    else if (const size_t bad = convertBlock(to, target, type, from, size); bad != size)
      fail(GRADC_INVALID_DATA, label, " has the value ", valueText(type, from + (bad * width)),
           " at ", unravel(first + done + bad, shape), ", which ", to, " cannot hold");
  }
}

Buffer Array::toBuffer(gradc_type to) const {
  Buffer buffer(to, shape);
  read(0, elementCount(shape), to, buffer.bytes.data());
  return buffer;
}

void Buffer::resize(Shape extents) {
  const auto size = checkedBytes(type, extents);
  if (!size)
    fail(GRADC_OUT_OF_MEMORY, "a tensor of shape ", extents, " is too large");
  bytes.resize(*size);
  shape.assign(extents.begin(), extents.end());
}

void writeSafetensors(const std::string &path, const std::map<std::string, Buffer> &tensors) {
  std::vector<TensorHeader> headers;
  headers.reserve(tensors.size());
  for (const auto &[name, tensor] : tensors)
    headers.push_back({name, tensor.type, tensor.shape});
  std::ranges::sort(headers, widerFirst);
  AtomicFile file(path);
  file.append(safetensorsHeader(headers, {}));
  for (const TensorHeader &header : headers)
    file.append(tensors.at(header.name).bytes);
  file.commit();
}

} // namespace gradc::data
