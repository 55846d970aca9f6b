#include "train/fit/RunRecord.h"

#include "support/CheckpointFormat.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace gradc::train {
namespace {

using Names = std::vector<std::string>;

/// What decides the result of a step, by the flag that sets it.
Json describeModel(const Model &model) {
  Names losses = model.losses();
  for (std::string &loss : losses) // A loss file may have moved.
    if (const size_t end = loss.rfind(".onnx"); end != std::string::npos)
      loss.erase(0, loss.rfind('/', end) + 1);
  Names options = model.manifest().value("loss_options", Names());
  for (std::string &option : options)
    std::replace(option.begin(), std::ranges::find(option, '='), '_', '-');
  std::ranges::sort(options);
  Json flags{{"--loss", join(losses, " ")},
             {"--loss-option", join(options, " ")},
             {"--optimizer", model.manifest().at("optimizer")}};
  flags.update(model.manifest().value("options", Json::object()));
  return flags;
}

std::set<std::string> trainableIn(const Model &model) {
  std::set<std::string> names;
  for (const Json &parameter : model.manifest().at("parameters"))
    if (parameter.at("trainable"))
      names.insert(parameter.at("name").get<std::string>());
  return names;
}

std::string shown(const Json &value) {
  const std::string text = value.is_string() ? value.get<std::string>() : dump(value);
  return text.empty() ? "not given" : concat("'", text, "'");
}

} // namespace

RunRecord::RunRecord(const std::optional<std::string> &checkpoint) {
  if (!checkpoint)
    return;
  const rt::Source source(*checkpoint);
  const auto info = rt::decodeMetadata(rt::Safetensors(source).metadata, source);
  if (!info || !info->optimizer)
    refuse(source.name(), " has no optimizer state to resume from: start from it with --init");
  label = source.name();
  properties = info->properties;
  optimizer = info->optimizer->name;
}

std::optional<int64_t> RunRecord::batchSize(const FitOptions &options) const {
  return options.batchSize ? options.batchSize : earlier("batch-size");
}

int RunRecord::accumulate(const FitOptions &options) const {
  const int64_t batches = options.accumulate.value_or(earlier("accumulate").value_or(1));
  return static_cast<int>(std::clamp<int64_t>(batches, 1, INT32_MAX));
}

Json RunRecord::earlierJson(const std::string &key) const {
  Json value = Json::parse(
      earlier<std::string>(key).value_or("null"), [](int depth, auto, auto &) { return depth < 4; },
      false);
  if (value.is_discarded())
    refuse(label, " is damaged: its property 'train.", key, "' is not JSON");
  return value;
}

template <typename... Parts>
void RunRecord::refuseToResume(std::string_view remedy, const Parts &...difference) const {
  refuse("cannot resume ", label, ": ", difference..., ". Give the same ", remedy,
         " again, or start a new run from it with --init");
}

void RunRecord::requireSameModel(const Model &model) const {
  const Json before = earlierJson("model");
  const Json present = describeModel(model);
  for (const auto &[flag, value] : present.items())
    if (before.contains(flag) && before.at(flag) != value)
      refuseToResume("compile flags", flag, " was ", shown(before.at(flag)), " and is now ",
                     shown(value));

  const Json trained = earlierJson("trainable");
  if (!trained.is_array())
    return;
  std::set<std::string> trainable = trainableIn(model);
  for (const Json &name : trained)
    if (!name.is_string() || trainable.erase(name.get<std::string>()) == 0)
      refuseToResume("model, --train and --freeze", shown(name),
                     " trained, and is now frozen or part of another model");
  if (!trainable.empty())
    refuseToResume("model, --train and --freeze", "'", *trainable.begin(),
                   "' trains now and did not before");
}

void RunRecord::requireSameData(const Json &fingerprints, int64_t samples) const {
  if (const auto before = earlier("samples"); before && *before != samples)
    refuseToResume("data", "it is part of the way through ", *before,
                   " samples, and this data has ", samples);
  const Json before = earlierJson("data");
  if (!before.is_object() || !fingerprints.is_object())
    return;
  for (const Json *side : {&before, &fingerprints})
    for (const auto &[input, fingerprint] : side->items())
      if (before.value(input, Json()) != fingerprints.value(input, Json()))
        refuseToResume("data", "it was trained on other data for '", input, "'");
}

void record(Trainer &trainer, const std::string &key, const Property &value) {
  trainer.setProperty("train." + key, value);
}

void recordJson(Trainer &trainer, const std::string &key, const Json &value) {
  record(trainer, key, value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void recordModelAndData(Trainer &trainer, const Model &model, const Json &fingerprints,
                        int64_t samples) {
  recordJson(trainer, "model", describeModel(model));
  recordJson(trainer, "trainable", trainableIn(model));
  recordJson(trainer, "data", fingerprints);
  record(trainer, "samples", samples);
}

} // namespace gradc::train
