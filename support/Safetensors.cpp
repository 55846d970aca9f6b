#include "support/Safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::rt {
namespace {

using Json = nlohmann::json;

constexpr size_t maxHeaderBytes = 100'000'000; // The format's own limit.
constexpr size_t maxRank = 64;
constexpr const char *metadataKey = "__metadata__";

template <typename... Parts>
[[noreturn]] void refuse(const Source &source, const Parts &...parts) {
  fail(GRADC_INVALID_FILE, source.name(), " ", parts...);
}

/// Looks for deep nesting first, which would cost the parser many times its length in memory.
bool isShallow(std::string_view json) {
  int depth = 0;
  bool quoted = false;
  for (size_t at = 0; at < json.size() && depth <= 3; ++at) {
    const char c = json[at];
    if (c == '"')
      quoted = !quoted;
    else if (quoted && c == '\\')
      ++at;
    else if (!quoted)
      depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
  }
  return depth <= 3;
}

std::optional<std::vector<int64_t>> naturals(const Json &entry, const char *key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > maxRank)
    return std::nullopt;
  std::vector<int64_t> values;
  for (const Json &value : *list) {
    if (!value.is_number_unsigned() || value.get<int64_t>() < 0)
      return std::nullopt;
    values.push_back(value.get<int64_t>());
  }
  return values;
}

FileTensor readTensor(const Source &source, const std::string &name, const Json &entry,
                      Bytes data) {
  const auto dtype = entry.find("dtype");
  const auto shape = naturals(entry, "shape");
  const auto offsets = naturals(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2)
    refuse(source, "is damaged: tensor '", name, "' lacks a valid dtype, shape or data_offsets");

  const auto &spelled = dtype->get_ref<const std::string &>();
  const auto type = std::ranges::find(allTypes(), spelled, &TypeSpelling::safetensors);
  if (type == allTypes().end())
    refuse(source, "has tensor '", name, "' of type ", spelled, ", which is not supported");

  const uint64_t begin = offsets->front();
  const uint64_t end = offsets->back();
  if (begin > end || checkedBytes(type->type, *shape) != end - begin)
    refuse(source, "is damaged: the size of tensor '", name, "' does not fit its shape ", *shape);
  if (end > data.size())
    refuse(source, "is cut short: tensor '", name, "' ends ", end - data.size(),
           " bytes past its end");
  return {{name, type->type, *shape}, data.subspan(begin, end - begin)};
}

Metadata readMetadata(const Source &source, const Json &entry) {
  Metadata metadata;
  if (!entry.is_object() && !entry.is_null())
    refuse(source, "is damaged: its metadata is not an object");
  for (auto item = entry.begin(); item != entry.end(); ++item) {
    if (!item->is_string())
      refuse(source, "is damaged: metadata '", item.key(), "' is not text");
    metadata[item.key()] = item->get<std::string>();
  }
  return metadata;
}

void checkCoverage(const Source &source, const std::vector<FileTensor> &tensors, Bytes data) {
  std::vector<Bytes> parts;
  for (const FileTensor &tensor : tensors)
    if (!tensor.data.empty())
      parts.push_back(tensor.data);
  std::ranges::sort(parts, {}, &Bytes::data);
  parts.push_back(data.last(0));
  const std::byte *next = data.data();
  for (const Bytes part : parts) {
    if (part.data() != next)
      refuse(source, "is damaged: its tensors overlap or leave bytes unused");
    next += part.size();
  }
}

} // namespace

Safetensors::Safetensors(const Source &source) {
  const Bytes file = source.bytes();
  if (file.size() < 10)
    refuse(source, "is cut short: it has only ", file.size(), " bytes");
  const auto length = load<uint64_t>(file.data());
  const bool isTooLong = length > maxHeaderBytes;
  if (file[8] != std::byte{'{'} || (isTooLong && length > file.size() - 8))
    refuse(source, "is not a safetensors file");
  if (isTooLong)
    refuse(source, "has a header of ", length,
           " bytes, and safetensors allows 100 MB: save it with "
           "fewer tensors or less metadata");
  if (length > file.size() - 8)
    refuse(source, "is cut short: it ends inside its header");

  const std::string_view text = asText(file.subspan(8, length));
  const Json header = isShallow(text) ? Json::parse(text, nullptr, false) : Json();
  if (!header.is_object())
    refuse(source, "is damaged: its header is not the JSON that safetensors defines");

  const Bytes data = file.subspan(8 + length);
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == metadataKey)
      metadata = readMetadata(source, *item);
    else
      tensors.push_back(readTensor(source, item.key(), *item, data));
  }
  checkCoverage(source, tensors, data);
}

const FileTensor *Safetensors::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(tensors, name, std::less(), &FileTensor::name);
  return found != tensors.end() && found->name == name ? &*found : nullptr;
}

std::string safetensorsHeader(std::span<const TensorHeader> tensors, const Metadata &metadata) {
  Json header = Json::object();
  for (const auto &[key, value] : metadata)
    header[metadataKey][key] = value;
  size_t offset = 0;
  for (const TensorHeader &tensor : tensors) {
    if (tensor.name == metadataKey || !isUtf8(tensor.name) || header.contains(tensor.name))
      fail(GRADC_INVALID_ARGUMENT, "cannot store a tensor named '", tensor.name,
           "': the name is taken or is not UTF-8");
    Json &entry = header[tensor.name];
    entry["dtype"] = spelling(tensor.type).safetensors;
    entry["shape"] = tensor.shape;
    entry["data_offsets"] = {offset, offset + tensor.bytes()};
    offset += tensor.bytes();
  }

  std::string text = std::string(8, '\0') + header.dump();
  text.resize((text.size() + 63) / 64 * 64, ' ');
  if (text.size() > maxHeaderBytes)
    fail(GRADC_INVALID_ARGUMENT,
         "names and properties take more than the 100 MB that fit in a file");
  store<uint64_t>(reinterpret_cast<std::byte *>(text.data()), text.size() - 8);
  return text;
}

bool isUtf8(std::string_view text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error &) {
    return false;
  }
}

} // namespace gradc::rt
