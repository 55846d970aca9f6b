#include "tools/folder/CompiledFolder.h"

#include "support/Triple.h"

#include <dlfcn.h>
#include <filesystem>
#include <gradc/abi.h>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

namespace fs = std::filesystem;

constexpr int manifestVersion = 1;

/// A manifest of release 0.1.0 has no table of roles. Its names and dimensions stand for it.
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
std::shared_ptr<const Json> readManifest(const fs::path &path, bool withPlan) {
  constexpr int maxDepth = 16;
  if (path.extension() != ".json" || !fs::is_regular_file(path))
    return nullptr;
  const rt::Source source(path);
  const auto keeps = [&](int depth, Json::parse_event_t event, const Json &parsed) {
    const bool isOfPlan = depth == 1 && event == Json::parse_event_t::key &&
                          (parsed == "launches" || parsed == "entries" || parsed == "kernels" ||
                           parsed == "memory_over_time");
    return depth < maxDepth && (withPlan || !isOfPlan);
  };
  auto json = std::make_shared<Json>(Json::parse(rt::asText(source.bytes()), keeps, false));
  if (!json->contains("format") || json->at("format") != "gradc-compiled")
    return nullptr;
  addMissingRoles(*json);
  return json;
}

} // namespace

CompiledFolder::CompiledFolder(const std::string &folder, const std::optional<std::string> &name) {
  if (!fs::is_directory(folder))
    refuse("'", folder, fs::exists(folder) ? "' is not a folder" : "' does not exist",
           ": give a folder that 'gradc compile' or 'gradc train -o' wrote");
  std::vector<std::string> names;
  for (const fs::path &path : fs::directory_iterator(folder)) {
    if (name && path.stem() != *name)
      continue;
    if (auto manifest = readManifest(path, /*withPlan=*/false)) {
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

Json CompiledFolder::wholeManifest() const {
  const std::shared_ptr<const Json> whole = readManifest(file(".json"), /*withPlan=*/true);
  if (!whole || whole->value("digests", Json()) != json->value("digests", Json()))
    refuse("'", file(".json"), "' changed while it was in use: run the command again");
  return *whole;
}

const gradc_program *CompiledFolder::program() const {
  if (descriptor != nullptr)
    return descriptor;
  if (const std::string triple = json->value("triple", "linux"); !rt::hasSharedLibrary(triple))
    refuse("'", file(".o"), "' was compiled for ", triple,
           ", and cannot run on this machine: compile the model without --triple");
  void *handle = dlopen(fs::absolute(file(".so")).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    refuse("cannot load the model, compiled for ", json->value("triple", "an unknown target"), ": ",
           dlerror());
  library.reset(handle, dlclose);
  const std::string symbol = json->at("name").get<std::string>() + "_program";
  auto *function = reinterpret_cast<const gradc_program *(*)()>(dlsym(handle, symbol.c_str()));
  if (function == nullptr)
    refuse("'", file(".so"), "' does not define ", symbol, ": compile the model again");
  // This fails for a descriptor that the runtime cannot read.
  throwIfFailed(gradc_flat_layout(function(), GRADC_FLAT_ALL, nullptr, nullptr, nullptr));
  descriptor = function();
  return descriptor;
}

bool CompiledFolder::hasEntry(std::string_view name) const {
  return std::ranges::any_of(std::span(program()->entries, program()->entry_count),
                             [&](const gradc_abi_entry *entry) { return entry->name == name; });
}

Trainer CompiledFolder::makeTrainer(const gradc_options &options) const {
  Trainer trainer(program(), options);
  trainer.load(file(".safetensors"), GRADC_ONLY_IF_INITIAL);
  return trainer;
}

} // namespace gradc::tools
