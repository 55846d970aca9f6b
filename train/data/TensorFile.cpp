#include "train/data/TensorFile.h"

#include "train/data/Archive.h"
#include "train/data/Npy.h"
#include "train/data/Ragged.h"
#include "train/data/Text.h"

namespace gradc::data {
namespace {

std::string memberLabel(const std::string &name, const Blob &file) {
  return "'" + name + "' in " + file.label;
}

std::optional<gradc_type> idxType(const Blob &file) {
  static const std::map<uint8_t, gradc_type> types{{0x08, GRADC_UINT8},   {0x09, GRADC_INT8},
                                                   {0x0b, GRADC_INT16},   {0x0c, GRADC_INT32},
                                                   {0x0d, GRADC_FLOAT32}, {0x0e, GRADC_FLOAT64}};
  if (file.bytes.size() < 4 || file.at<uint16_t>(0) != 0 || file.at<uint8_t>(3) == 0)
    return std::nullopt;
  const auto found = types.find(file.at<uint8_t>(2));
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

Array readIdx(const Blob &file, gradc_type type) {
  std::vector<int64_t> shape(file.at<uint8_t>(3));
  for (size_t axis = 0; axis < shape.size(); ++axis)
    for (const std::byte digit : file.part(4 + (4 * axis), 4))
      shape[axis] = (256 * shape[axis]) + std::to_integer<int>(digit);
  Array array = file.arrayFrom(4 + (4 * shape.size()), type, shape);
  array.bigEndian = rt::elementBytes(type) > 1;
  return array;
}

TensorFile readNpz(const Blob &file) {
  TensorFile arrays;
  for (const ZipMember &member : listZip(file)) {
    if (member.name.starts_with("xl/") || member.name == "content.xml")
      file.refuse("is a spreadsheet: save it as CSV");
    if (member.name.ends_with("/data.pkl"))
      file.refuse("was written by torch.save: save the tensors with safetensors or NumPy");
    if (!member.name.ends_with(".npy"))
      continue;
    const std::string name = member.name.substr(0, member.name.size() - 4);
    arrays[name] = [=] { return readNpy(extractZip(file, member, memberLabel(name, file))); };
  }
  return arrays;
}

TensorFile readSafetensors(const Blob &file) {
  TensorFile arrays;
  const rt::Safetensors parsed(rt::Source(file.bytes.data(), file.bytes.size(), file.label));
  for (const rt::FileTensor &tensor : parsed.tensors)
    arrays[tensor.name] = [=] {
      return Array{.label = memberLabel(tensor.name, file),
                   .type = tensor.type,
                   .shape = tensor.shape,
                   .data = tensor.data,
                   .owner = file.owner};
    };
  return arrays;
}

TensorFile readUncompressed(const Blob &file) {
  // First, because it starts with a length, which may look like any other magic number.
  if (isSafetensors(file))
    return readSafetensors(file);
  if (file.startsWith(npyMagic))
    return {{"", [=] { return readNpy(file); }}};
  if (file.startsWith(zipMagic))
    return readNpz(file);
  if (const auto type = idxType(file))
    return {{"", [=] { return readIdx(file, *type); }}};
  if (isTable(file))
    file.refuse("is text, and here it takes tensors with names: save them as safetensors or .npz");
  file.refuse(file.bytes.empty() ? "is empty"
                                 : "is not a safetensors, .npy, .npz, IDX or CSV file");
}

} // namespace

Blob mapFile(const std::string &path) {
  auto source = std::make_shared<rt::Source>(path);
  return {source->name(), source->bytes(), source};
}

bool isSafetensors(const Blob &file) {
  return file.bytes.size() > 8 && file.at<uint32_t>(4) == 0 && file.at<char>(8) == '{';
}

bool isTable(const Blob &file) { return !isSafetensors(file) && isText(file); }

Blob unpack(const Blob &file) {
  return file.startsWith(gzipMagic) && !isSafetensors(file) ? gunzip(file) : file;
}

TensorFile readTensorFile(const Blob &file) {
  TensorFile arrays = readUncompressed(unpack(file));
  joinLengths(arrays);
  return arrays;
}

} // namespace gradc::data
