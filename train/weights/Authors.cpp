#include "train/weights/Authors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::train {

std::string AuthorsTensor::adaptedModule() const {
  constexpr std::string_view down = ".lora_A.weight", up = ".lora_B.weight";
  return isNew && (parameter.ends_with(down) || parameter.ends_with(up))
             ? parameter.substr(0, parameter.size() - down.size())
             : "";
}

std::vector<AuthorsTensor> authorsTensors(const Trainer &trainer, const Model &model) {
  if (!model.manifest().contains("origin"))
    refuse("the compiled model does not say what its author calls the weights: compile it again "
           "with this gradc");
  const Json &origin = model.manifest().at("origin");
  std::vector<AuthorsTensor> tensors;
  for (size_t index = 0;
       const gradc_tensor_info &info : describe(trainer.program(), GRADC_PARAMETER)) {
    const Json &row = model.manifest().at("parameters").at(index++);
    if (!rt::isFloat(info.type))
      continue;
    const std::string layout = row.value("layout", "");
    const bool isTurned = layout == "transposed";
    AuthorsTensor tensor{.parameter = info.name,
                         .type = info.type,
                         .shape = {info.max_shape, info.max_shape + info.rank},
                         .isRearranged =
                             layout == "rearranged" || (isTurned && info.rank != 2) ||
                             std::ranges::count(origin.at("pieces"), Json(info.name)) != 0,
                         .trains = info.has_gradient != 0,
                         .isNew = row.value("evidence", "").starts_with("added by --")};
    if (row.contains("author") && layout != "computed")
      tensor.names.push_back({row.at("author"), isTurned});
    else if (tensor.isNew)
      tensor.names.push_back({info.name});
    const Json others = origin.at("tied").value(info.name, Json::object());
    for (const auto &[name, relation] : others.items())
      if (!tensor.names.empty())
        tensor.names.push_back({name, info.rank == 2 && isTurned != (relation == "transposed")});
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

std::optional<double> adapterAlpha(const Trainer &trainer) {
  gradc_property alpha{};
  return gradc_get_property(trainer.handle(), "lora.alpha", &alpha) == GRADC_OK
             ? std::optional(alpha.float_value)
             : std::nullopt;
}

data::Buffer transposed(const data::Buffer &matrix) {
  return data::Array{.type = matrix.type,
                     .shape = {matrix.shape[1], matrix.shape[0]},
                     .columnMajor = true,
                     .data = matrix.bytes}
      .toBuffer(matrix.type);
}

} // namespace gradc::train
