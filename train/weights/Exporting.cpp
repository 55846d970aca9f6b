#include "train/weights/Exporting.h"

#include "train/data/Table.h"

#include <algorithm>

namespace gradc::train {

using data::Buffer;

void WeightsFile::addUnder(std::span<const AuthorsName> names, gradc_type type,
                           const std::vector<int64_t> &shape, const Maker &make) {
  for (const auto &[name, isTransposed] : names) {
    rt::TensorHeader header{name, type, shape};
    if (isTransposed)
      std::ranges::reverse(header.shape);
    add(header, [make, isTransposed] { return isTransposed ? transposed(make()) : make(); });
  }
}

void WeightsFile::write(const std::string &path) const {
  std::vector<rt::TensorHeader> headers;
  for (const auto &[name, tensor] : tensors)
    headers.push_back(tensor.first);
  std::ranges::sort(headers, rt::widerFirst);
  rt::AtomicFile file(path);
  file.append(rt::safetensorsHeader(headers, {{"format", "pt"}}));
  for (const rt::TensorHeader &header : headers)
    file.append(tensors.at(header.name).second().bytes);
  file.commit();
}

Weights::Weights(const Trainer &trainer, const Model &model, const WeightsRequest &request)
    : tensors(authorsTensors(trainer, model)), trainer(trainer), prefix(request.prefix),
      initial(data::readTensorFile(data::mapFile(request.initial))) {
  if (!prefix.empty() && !prefix.ends_with('.'))
    prefix += '.';
  bool isUsed = prefix.empty();
  for (AuthorsTensor &tensor : tensors) {
    for (AuthorsName &author : tensor.names) {
      isUsed |= author.name.starts_with(prefix);
      author.name = stripped(author.name);
    }
  }
  if (!isUsed)
    refuse("--strip-prefix: no weight's name starts with '", prefix, "'");
}

std::string Weights::stripped(const std::string &name) const {
  return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
}

Buffer Weights::present(const AuthorsTensor &tensor) const {
  Buffer values(tensor.type, tensor.shape);
  trainer.getParameter(tensor.parameter, values.view());
  return values;
}

Buffer Weights::first(const AuthorsTensor &tensor) const {
  const auto found = initial.find(tensor.parameter);
  if (found == initial.end() || found->second().shape != tensor.shape)
    refuse("the initial weights lack '", tensor.parameter,
           "': give the NAME.safetensors of this compiled model");
  return found->second().toBuffer(tensor.type);
}

const AuthorsTensor &Weights::named(const std::string &parameter) const {
  const auto found = std::ranges::find(tensors, parameter, &AuthorsTensor::parameter);
  if (found == tensors.end())
    refuse("the manifest is damaged: it has no parameter '", parameter, "'");
  return *found;
}

void refuseFolded(std::span<const std::string> names, bool mayHelpToGiveBase) {
  refuse("the export has folded or rearranged ", counted(std::ssize(names), "tensor"),
         " that training changed, so the author's weights cannot be made from ",
         data::listed(names), ": ",
         mayHelpToGiveBase ? "give the author's file of weights as --base, or " : "",
         "train an export of gradc.torch.export, which keeps each weight, or --freeze these. "
         "--format onnx has them all");
}

} // namespace gradc::train
