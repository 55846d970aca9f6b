#include "tools/gradc/RunRecord.h"

#include "runtime/checkpoint/CheckpointFormat.h"
#include "tools/gradc/Console.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

namespace gradc::cli {
namespace {

using Names = std::vector<std::string>;

/// What decides the result of a step, by the flag that sets it.
Json describeModel(const CompiledFolder &folder) {
  Names losses = folder.losses();
  for (std::string &loss : losses) // A loss file may have moved.
    if (const size_t end = loss.rfind(".onnx"); end != std::string::npos)
      loss.erase(0, loss.rfind('/', end) + 1);
  Names options = folder.manifest().value("loss_options", Names());
  for (std::string &option : options)
    std::replace(option.begin(), std::ranges::find(option, '='), '_', '-');
  std::ranges::sort(options);
  Json model{{"--loss", join(losses, " ")},
             {"--loss-option", join(options, " ")},
             {"--optimizer", folder.manifest().at("optimizer")}};
  model.update(folder.manifest().value("options", Json::object()));
  return model;
}

std::set<std::string> trainableIn(const CompiledFolder &folder) {
  std::set<std::string> names;
  for (const Json &parameter : folder.manifest().at("parameters"))
    if (parameter.at("trainable"))
      names.insert(parameter.at("name").get<std::string>());
  return names;
}

std::string shown(const Json &value) {
  const std::string text = value.is_string() ? value.get<std::string>() : dump(value);
  return text.empty() ? "not given" : concat("'", text, "'");
}

} // namespace

RunRecord::RunRecord(const std::string &checkpoint) {
  const rt::Source source(checkpoint);
  const auto info = rt::decodeMetadata(rt::Safetensors(source).metadata, source);
  if (!info || !info->optimizer)
    refuse(source.name(), " has no optimizer state to resume from: start from it with --init");
  label = source.name();
  properties = info->properties;
  optimizer = info->optimizer->name;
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

void RunRecord::requireSameModel(const CompiledFolder &folder) const {
  const Json before = earlierJson("model");
  const Json present = describeModel(folder);
  for (const auto &[flag, value] : present.items())
    if (before.contains(flag) && before.at(flag) != value)
      refuseToResume("compile flags", flag, " was ", shown(before.at(flag)), " and is now ",
                     shown(value));

  const Json trained = earlierJson("trainable");
  if (!trained.is_array())
    return;
  std::set<std::string> trainable = trainableIn(folder);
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
  if (!before.is_object())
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

void recordModelAndData(Trainer &trainer, const CompiledFolder &folder, const Json &fingerprints,
                        int64_t samples) {
  recordJson(trainer, "model", describeModel(folder));
  recordJson(trainer, "trainable", trainableIn(folder));
  recordJson(trainer, "data", fingerprints);
  record(trainer, "samples", samples);
}

} // namespace gradc::cli
