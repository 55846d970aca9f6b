#include "train/data/OrtCheckpoint.h"

#include "OrtCheckpoint_generated.h"
#include "support/CheckpointFormat.h"
#include "train/data/TensorFile.h"

namespace gradc::data {
namespace {

/// A list that is absent is empty.
template <typename T>
auto items(const flatbuffers::Vector<T> *list) {
  std::vector<typename flatbuffers::Vector<T>::return_type> all;
  for (flatbuffers::uoffset_t i = 0; list != nullptr && i < list->size(); ++i)
    all.push_back(list->Get(i));
  return all;
}

std::string text(const Blob &file, const flatbuffers::String *string) {
  if (!rt::isUtf8(string->str()))
    file.refuse("is damaged: it has text that is not UTF-8");
  return string->str();
}

rt::FileTensor readTensor(const OrtCheckpoint &checkpoint, const ort::Tensor &tensor,
                          std::string name) {
  const Blob &file = checkpoint.file;
  const auto type = std::ranges::find(rt::allTypes(), tensor.data_type(), &rt::TypeSpelling::onnx);
  if (type == rt::allTypes().end())
    file.refuse("has tensor '", name, "' of ONNX type ", tensor.data_type(),
                ", which is not supported");
  // The verifier does not check that the elements of a list are aligned.
  std::vector<int64_t> shape(tensor.dims() == nullptr ? 0 : tensor.dims()->size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] =
        rt::load<int64_t>(reinterpret_cast<const std::byte *>(tensor.dims()->Data()) + (8 * axis));

  const auto size = rt::checkedBytes(type->type, shape);
  Bytes data;
  if (size && tensor.external_data_offset() >= 0)
    data = checkpoint.externalData.part(tensor.external_data_offset(), *size);
  else if (tensor.raw_data() != nullptr)
    data = std::as_bytes(std::span(tensor.raw_data()->data(), tensor.raw_data()->size()));
  if (size != data.size())
    file.refuse("is damaged: the size of tensor '", name, "' does not fit its shape ", shape);
  return {{std::move(name), type->type, std::move(shape)}, data};
}

OrtCheckpoint::Optimizer readOptimizer(const OrtCheckpoint &checkpoint,
                                       const ort::OptimizerGroup &group) {
  OrtCheckpoint::Optimizer optimizer{group.step(), group.initial_learning_rate()};
  for (const ort::ParameterOptimizerState *state : items(group.optimizer_states())) {
    for (const ort::Tensor *moment : items(state->momentums())) {
      const std::string name = text(checkpoint.file, moment->name());
      if (name != "momentum0" && name != "momentum1")
        checkpoint.file.refuse("has the optimizer state '", name, "', which is not AdamW's");
      optimizer.moments.push_back(readTensor(
          checkpoint, *moment,
          rt::momentName(text(checkpoint.file, state->param_name()), name.back() - '0')));
    }
  }
  return optimizer;
}

} // namespace

bool OrtCheckpoint::matches(const Blob &file) {
  return file.bytes.size() >= 8 && ort::CheckpointBufferHasIdentifier(file.bytes.data());
}

OrtCheckpoint::OrtCheckpoint(const Blob &contents, const std::string &path)
    : file(contents), externalData{contents.label} {
  if (file.bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    file.refuse("is larger than a FlatBuffer can be");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t *>(file.bytes.data()),
                                 file.bytes.size());
  if (!ort::VerifyCheckpointBuffer(verifier))
    file.refuse("is a checkpoint of ONNX Runtime, but is damaged or cut short");
  const ort::Checkpoint &root = *ort::GetCheckpoint(file.bytes.data());
  if (root.version() != 1 && root.version() != 2)
    file.refuse("is a checkpoint of ONNX Runtime of version ", root.version(),
                ", and only 1 and 2 are known");
  const ort::ModuleState &module = *root.module_state();
  if (module.is_nominal_state())
    file.refuse("is a nominal checkpoint, which holds no weights: use the complete one");
  if (module.has_external_data())
    externalData = mapFile(path + ".data");

  for (const ort::Tensor *tensor : items(module.requires_grad_params()))
    trainable.push_back(readTensor(*this, *tensor, text(file, tensor->name())));
  for (const ort::Tensor *tensor : items(module.frozen_params()))
    frozen.push_back(readTensor(*this, *tensor, text(file, tensor->name())));
  for (const ort::OptimizerGroup *group : items(root.optimizer_groups())) {
    if (optimizer)
      file.refuse("has several optimizer groups, and only one is supported");
    optimizer = readOptimizer(*this, *group);
  }
  if (const ort::PropertyBag *bag = root.property_bag()) {
    for (const ort::IntProperty *property : items(bag->ints()))
      properties[text(file, property->name())] = property->value();
    for (const ort::FloatProperty *property : items(bag->floats()))
      properties[text(file, property->name())] = double{property->value()};
    for (const ort::StringProperty *property : items(bag->strings()))
      properties[text(file, property->name())] = text(file, property->value());
  }
}

} // namespace gradc::data
