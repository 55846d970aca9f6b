#include "tools/gradc/CompiledFolder.h"

#include "runtime/program/Program.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Roles.h"

#include <dlfcn.h>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

namespace fs = std::filesystem;

constexpr int manifestVersion = 1;

/// The first manifests had no table of roles. Their names and dimensions stood for it.
void addMissingRoles(Json &manifest) {
  if (!manifest["inputs"].is_array() || manifest["inputs"].empty() ||
      manifest["inputs"][0].contains("sample_axis"))
    return;
  Json batch;
  for (Json &input : manifest["inputs"]) {
    const std::string name = input.value("name", "");
    if (name.starts_with("labels") || name == "target")
      input["role"] = name == "target" ? name : "labels";
    const Json first = input["shape"].empty() ? Json() : input["shape"][0];
    batch = batch.is_null() || (first.is_string() && !batch.is_string()) ? first : batch;
  }
  for (Json &input : manifest["inputs"])
    if (input["shape"].empty() || (input["shape"][0].is_number() && input["shape"][0] != batch))
      input["sample_axis"] = nullptr;
  for (Json &output : manifest["outputs"])
    if (const auto found = std::find(output["shape"].begin(), output["shape"].end(), batch);
        batch.is_string() && found != output["shape"].end())
      output["sample_axis"] = found - output["shape"].begin();
}

/// Null for a file that is not a manifest.
std::shared_ptr<const Json> readManifest(const fs::path &path) {
  constexpr int maxDepth = 16;
  if (path.extension() != ".json" || !fs::is_regular_file(path))
    return nullptr;
  const rt::Source source(path);
  auto json = std::make_shared<Json>(Json::parse(
      rt::asText(source.bytes()), [](int depth, auto, auto &) { return depth < maxDepth; }, false));
  if (!json->contains("format") || json->at("format") != "gradc-compiled")
    return nullptr;
  addMissingRoles(*json);
  return json;
}

} // namespace

std::string dump(const Json &json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

Flag nameFlag() { return {"name", "NAME", "Which model, if the folder has several"}; }

FlagGroup folderFlags() {
  return {
      "",
      {nameFlag(),
       {"threads", "N", "How many threads to use (default: all processors)"},
       {"device", "N",
        "Which GPU, for a folder compiled for CUDA (default: 0, or under mpirun the local rank)"},
       {"tf32", "", "Let the GPU round the operands of float32 products to TF32"}}};
}

gradc_options trainerOptions(const Arguments &arguments) {
  const auto number = [&](const std::string &flag, int64_t min) {
    return static_cast<int>(std::min<int64_t>(arguments.integer(flag, min).value_or(0), INT32_MAX));
  };
  return {.threads = number("threads", 1),
          .device = number("device", 0),
          .allow_tf32 = static_cast<int>(arguments.has("tf32"))};
}

CompiledFolder::CompiledFolder(const std::string &folder, const std::optional<std::string> &name) {
  if (!fs::is_directory(folder))
    refuse("'", folder, fs::exists(folder) ? "' is not a folder" : "' does not exist",
           ": give a folder that 'gradc compile' or 'gradc train -o' wrote");
  std::vector<std::string> names;
  for (const fs::path &path : fs::directory_iterator(folder)) {
    if (name && path.stem() != *name)
      continue;
    if (auto manifest = readManifest(path)) {
      json = std::move(manifest);
      stem = fs::path(path).replace_extension();
      names.push_back(path.stem());
    }
  }
  if (names.empty())
    refuse("'", folder, "' has no valid ", name.value_or("NAME"),
           ".json: run 'gradc compile' again");
  if (names.size() > 1)
    refuse("'", folder, "' has the models ", join(names), ": choose one with --name");
  if (const Json version = json->value("version", Json()); version != manifestVersion)
    refuse("'", file(".json"), "' has version ", dump(version), ", and this gradc reads version ",
           manifestVersion, ": compile the model again");
}

const gradc_program *CompiledFolder::program() const {
  if (descriptor != nullptr)
    return descriptor;
  void *handle = dlopen(fs::absolute(file(".so")).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    refuse("cannot load the model, compiled for ", json->value("triple", "an unknown target"), ": ",
           dlerror());
  library.reset(handle, dlclose);
  const std::string symbol = json->at("name").get<std::string>() + "_program";
  auto *function = reinterpret_cast<const gradc_program *(*)()>(dlsym(handle, symbol.c_str()));
  if (function == nullptr)
    refuse("'", file(".so"), "' does not define ", symbol, ": compile the model again");
  descriptor = function();
  return descriptor;
}

Trainer CompiledFolder::makeTrainer(const gradc_options &options) const {
  return {program(), file(".safetensors"), options};
}

std::vector<data::InputSpec> CompiledFolder::inputs() const {
  const rt::Program checked(program());
  std::vector<data::InputSpec> specs;
  for (const gradc_abi_tensor *input : checked.inputs()) {
    const Json &row = json->at("inputs").at(specs.size());
    specs.push_back({.name = input->name,
                     .type = rt::typeOf(*input),
                     .sampleAxis = sampleAxisOf(row),
                     .lossOnly = rt::hasFlag(*input, GRADC_ABI_LOSS_ONLY),
                     .isOwnLabels = hasRole(row, "labels") || hasRole(row, "target"),
                     .optional = rt::hasFlag(*input, GRADC_ABI_OPTIONAL),
                     .takesClassNames = hasRole(row, "labels")});
    for (int64_t axis = 0; axis < input->rank; ++axis) {
      const int64_t index = input->dimensions[axis];
      const int64_t max = input->max_shape[axis];
      if (index >= 0)
        specs.back().axes.push_back(
            {checked->dimensions[index]->name, checked->dimensions[index]->min, max});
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
      specs[loss->labels].ignoredIndex = loss->ignoredLabel;
    if (const Json named = json->value("classes", Json::array()); loss->kind == "cross-entropy" &&
                                                                  std::ssize(named) == classes &&
                                                                  named.front().is_number()) {
      named.get_to(specs[loss->labels].classNumbers);
      specs[loss->labels].indexLimit.reset();
    }
  }
  return specs;
}

std::string CompiledFolder::whyWhole() const { return json->value("samples", ""); }

std::vector<std::string> CompiledFolder::losses() const { return json->at("losses"); }

std::optional<std::string> CompiledFolder::lossOption(std::string_view key) const {
  std::optional<std::string> value;
  for (const std::string &option : json->value("loss_options", std::vector<std::string>())) {
    std::string given = option.substr(0, option.find('='));
    std::ranges::replace(given, '-', '_');
    if (given == key && given.size() < option.size())
      value = option.substr(given.size() + 1);
  }
  return value;
}

std::optional<SoleLoss> CompiledFolder::soleLoss() const {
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
  // An older manifest does not say where the classes are.
  const int64_t axis =
      described.value("class_axis", option("class_axis", output->rank >= 4 ? 1 : -1));
  const int64_t rank = std::max(output->rank, 1);
  loss.classAxis = ((axis % rank) + rank) % rank;
  loss.threshold = described.value("probability", false) ? 0.5 : 0;
  loss.ignoredLabel = option("ignore_index", -100);
  return loss;
}

bool CompiledFolder::hasBatchStatistics() const {
  return std::ranges::any_of(rt::Program(program()).parameters(), [](const auto *parameter) {
    return rt::hasFlag(*parameter, GRADC_ABI_STATISTIC) &&
           !std::string_view(parameter->name).starts_with("standardize/");
  });
}

bool CompiledFolder::lossIsSum() const {
  const auto reduction = lossOption("reduction");
  return reduction ? reduction == "sum" : json->value("loss_is_sum", false);
}

} // namespace gradc::cli
