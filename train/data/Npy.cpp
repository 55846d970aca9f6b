#include "train/data/Npy.h"

#include <charconv>

namespace gradc::data {
namespace {

/// The header is a Python literal with three known keys, so finding them is enough.
class Header {
public:
  Header(const Blob &blob, std::string_view text) : blob(blob), text(text) {}

  /// Such as "<f4".
  std::string_view descriptor() const {
    const std::string_view rest = after("descr");
    if (rest.starts_with('['))
      blob.refuse("is a record array: save each field as a plain array of numbers");
    const size_t end = rest.find(rest.front(), 1);
    if (end == std::string_view::npos || end < 3)
      refuse();
    return rest.substr(1, end - 1);
  }

  bool fortranOrder() const {
    const std::string_view rest = after("fortran_order");
    if (!rest.starts_with("True") && !rest.starts_with("False"))
      refuse();
    return rest.starts_with("True");
  }

  std::vector<int64_t> shape() const {
    constexpr size_t maxRank = 64;
    std::string_view rest = after("shape");
    if (!rest.starts_with('('))
      refuse();
    std::vector<int64_t> extents;
    // Python 2 wrote long integers as 28L.
    for (rest = skip(rest.substr(1), " "); rest.front() != ')'; rest = skip(rest, "L, ")) {
      const auto [end, error] =
          std::from_chars(rest.data(), rest.data() + rest.size(), extents.emplace_back());
      if (error != std::errc() || extents.size() > maxRank)
        refuse();
      rest.remove_prefix(end - rest.data());
    }
    return extents;
  }

private:
  [[noreturn]] void refuse() const {
    blob.refuse("is damaged: its header is not that of a .npy file");
  }

  /// Never returns empty text.
  std::string_view skip(std::string_view rest, std::string_view characters) const {
    const size_t at = rest.find_first_not_of(characters);
    if (at == std::string_view::npos)
      refuse();
    return rest.substr(at);
  }

  std::string_view after(std::string_view key) const {
    const size_t colon = text.find(':', text.find(key));
    if (colon == std::string_view::npos)
      refuse();
    return skip(text.substr(colon + 1), " ");
  }

  const Blob &blob;
  std::string_view text;
};

gradc_type typeOf(const Blob &blob, std::string_view descriptor) {
  const char kind = descriptor[1];
  if (kind == 'O')
    blob.refuse("holds Python objects, as a ragged list does: pad it and save an array of numbers");
  if (kind == 'U' || kind == 'S')
    blob.refuse("holds text: encode it as numbers");
  const size_t code = std::string_view("iuf...b").find(kind); // At DLPack's type codes.
  const auto type =
      rt::findType(static_cast<int64_t>(code), (descriptor.back() - '0') * int64_t{8});
  if (!type || descriptor.size() != 3 || std::string_view("<>|=").find(descriptor[0]) > 3)
    blob.refuse("has elements of type '", descriptor, "': save it as float32, float64 or integers");
  return *type;
}

} // namespace

Array readNpy(const Blob &blob) {
  if (!blob.startsWith(npyMagic))
    blob.refuse("is not a .npy array");
  const auto version = blob.at<uint8_t>(6);
  if (version < 1 || version > 3)
    blob.refuse("is a .npy file of version ", version, ", and only 1 to 3 are known");
  const size_t start = version == 1 ? 10 : 12;
  const size_t length = version == 1 ? blob.at<uint16_t>(8) : blob.at<uint32_t>(8);
  const Header header(blob, rt::asText(blob.part(start, length)));

  const std::string_view descriptor = header.descriptor();
  const gradc_type type = typeOf(blob, descriptor);
  Array array = blob.arrayFrom(start + length, type, header.shape());
  array.bigEndian = descriptor[0] == '>';
  array.columnMajor = header.fortranOrder();
  return array;
}

} // namespace gradc::data
