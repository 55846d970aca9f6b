#include "train/Model.h"

#include "train/Roles.h"

#include <gradc/abi.h>
#include <utility>

namespace gradc::train {

std::string dump(const Json &json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

Model::Model(const gradc_program *program) : descriptor(program) {
  // An object of release 0.1.0 ends before the field.
  if (std::cmp_less_equal(program->size, offsetof(gradc_program, description)) ||
      program->description == nullptr)
    rt::fail(
        GRADC_INCOMPATIBLE, "program '", program->name,
        "' does not describe its inputs and its loss: compile the model again with this gradc");
  json = std::make_shared<Json>(Json::parse(program->description));
}

std::vector<data::InputSpec> Model::inputs() const {
  const gradc_program &compiled = *program();
  std::string_view tokensRole = "indices";
  for (const char *role : {"tokens", "decoder-tokens"})
    if (std::ranges::any_of(json->at("inputs"),
                            [&](const Json &row) { return hasRole(row, role); }))
      tokensRole = role;
  std::vector<data::InputSpec> specs;
  for (const gradc_abi_tensor *input : std::span(compiled.inputs, compiled.input_count)) {
    const Json &row = json->at("inputs").at(specs.size());
    specs.push_back({.name = input->name,
                     .type = *rt::findType(input->type_code, input->type_bits),
                     .sampleAxis = sampleAxisOf(row),
                     .lossOnly = (input->flags & GRADC_ABI_LOSS_ONLY) != 0,
                     .isOwnLabels = hasRole(row, "labels") || hasRole(row, "target"),
                     .isMask = hasRole(row, "mask") && !row.contains("in_doubt"),
                     .isPaired = takesPairs(),
                     .optional = (input->flags & GRADC_ABI_OPTIONAL) != 0,
                     .takesClassNames = hasRole(row, "labels")});
    specs.back().isPredicted = hasRole(row, tokensRole);
    if (hasRole(row, "labels"))
      specs.back().ignoredIndex = ignoredLabel();
    for (int64_t axis = 0; axis < input->rank; ++axis) {
      const int64_t index = input->dimensions[axis];
      const int64_t max = input->max_shape[axis];
      if (index >= 0)
        specs.back().axes.push_back(
            {compiled.dimensions[index]->name, compiled.dimensions[index]->min, max});
      else
        specs.back().axes.push_back({"", index == GRADC_ABI_AXIS_FIXED ? max : 0, max});
    }
  }
  if (const auto loss = soleLoss(); loss && !loss->isRegression()) {
    const int64_t classes =
        loss->kind == "cross-entropy"
            ? describe(program(), GRADC_OUTPUT)[loss->output].max_shape[loss->classAxis]
            : 2;
    specs[loss->labels].takesClassNames = true;
    specs[loss->labels].indexLimit = classes;
    if (loss->kind == "cross-entropy")
      specs[loss->labels].ignoredIndex = ignoredLabel();
    if (const Json named = json->value("classes", Json::array()); loss->kind == "cross-entropy" &&
                                                                  std::ssize(named) == classes &&
                                                                  named.front().is_number()) {
      named.get_to(specs[loss->labels].classNumbers);
      specs[loss->labels].indexLimit.reset();
    }
  }
  return specs;
}

std::string Model::whyWhole() const { return json->value("samples", ""); }

std::optional<int64_t> Model::roomForData() const {
  const auto budget = json->find("memory_budget");
  return budget == json->end() ? std::nullopt : std::optional<int64_t>(budget->at("data_bytes"));
}

bool Model::evaluatesLossOnly() const {
  return roomForData() && !json->at("memory_budget").at("holds_outputs").get<bool>();
}

std::vector<std::string> Model::losses() const { return json->at("losses"); }

bool Model::hasLoss(std::string_view kind) const {
  return std::ranges::any_of(
      losses(), [&](std::string_view loss) { return loss.substr(0, loss.find('@')) == kind; });
}

bool Model::takesPairs() const { return json->value("takes_pairs", false); }

int64_t Model::ignoredLabel() const {
  return parseInteger(lossOption("ignore_index").value_or("")).value_or(-100);
}

std::optional<std::string> Model::lossOption(std::string_view key) const {
  std::optional<std::string> value;
  for (const std::string &option : json->at("loss_options").get<std::vector<std::string>>()) {
    std::string given = option.substr(0, option.find('='));
    std::ranges::replace(given, '-', '_');
    if (given == key && given.size() < option.size())
      value = option.substr(given.size() + 1);
  }
  return value;
}

std::optional<SoleLoss> Model::soleLoss() const {
  const std::vector<std::string> all = losses();
  const auto inputInfos = describe(program(), GRADC_INPUT);
  const auto labels = std::ranges::find_if(inputInfos, &gradc_tensor_info::loss_only);
  if (all.size() != 1 || labels == inputInfos.end())
    return std::nullopt;
  SoleLoss loss{.kind = all[0].substr(0, all[0].find('@')),
                .labels = static_cast<size_t>(labels - inputInfos.begin())};
  const auto outputs = describe(program(), GRADC_OUTPUT);
  const auto output = std::ranges::find_if(outputs, [&](const gradc_tensor_info &info) {
    const std::string named = concat(loss.kind, "@", info.name);
    return all[0] == loss.kind ? rt::isFloat(info.type)
                               : all[0] == named || all[0].starts_with(named + ":");
  });
  if (output == outputs.end() ||
      (!loss.isRegression() && loss.kind != "cross-entropy" && loss.kind != "bce-with-logits"))
    return std::nullopt;
  const auto option = [&](std::string_view key, int64_t otherwise) {
    return parseInteger(lossOption(key).value_or("")).value_or(otherwise);
  };
  loss.output = output - outputs.begin();
  const Json &described = json->at("outputs").at(loss.output);
  // A manifest of release 0.1.0 does not say where the classes are.
  const int64_t axis =
      described.value("class_axis", option("class_axis", output->rank >= 4 ? 1 : -1));
  const int64_t rank = std::max(output->rank, 1);
  loss.classAxis = ((axis % rank) + rank) % rank;
  loss.threshold = described.value("probability", false) ? 0.5 : 0;
  loss.ignoredLabel = ignoredLabel();
  return loss;
}

bool Model::hasBatchStatistics() const {
  return std::ranges::any_of(
      std::span(program()->parameters, program()->parameter_count), [](const auto *parameter) {
        return (parameter->flags & GRADC_ABI_STATISTIC) != 0 &&
               !std::string_view(parameter->name).starts_with("standardize/");
      });
}

bool Model::lossIsSum() const {
  const auto reduction = lossOption("reduction");
  return reduction ? reduction == "sum" : json->value("loss_is_sum", false);
}

} // namespace gradc::train
