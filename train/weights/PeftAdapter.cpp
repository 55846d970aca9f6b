#include "train/weights/Exporting.h"

#include <nlohmann/json.hpp>
#include <set>

namespace gradc::train {
namespace {

struct Modules {
  std::set<std::string> adapted;
  /// PEFT saves these whole.
  std::set<std::string> replaced;
  int64_t rank = 0;
};

bool isWithin(const std::string &name, const std::string &module) {
  return (name + ".").starts_with(module + ".");
}

Modules modulesOf(const Weights &weights) {
  Modules modules;
  std::vector<std::string> folded;
  for (const AuthorsTensor &tensor : weights.tensors) {
    if (!tensor.adaptedModule().empty()) {
      modules.adapted.insert(weights.stripped(tensor.adaptedModule()));
      modules.rank = tensor.parameter.ends_with("_A.weight") ? tensor.shape[0] : modules.rank;
    } else if (tensor.isNew || weights.hasChanged(tensor)) {
      const size_t end =
          tensor.isWhole() ? tensor.names.front().name.rfind('.') : std::string::npos;
      if (end == std::string::npos)
        folded.push_back(tensor.parameter);
      else
        modules.replaced.insert(tensor.names.front().name.substr(0, end));
    }
  }
  if (modules.adapted.empty())
    refuse("the model has no adapters: compile and train it with --lora, or export with --format "
           "safetensors");
  if (!folded.empty())
    refuseFolded(folded, false);
  for (const std::string &module : modules.replaced)
    if (std::ranges::any_of(modules.adapted,
                            [&](const std::string &inner) { return isWithin(inner, module); }))
      refuse("weights of '", module,
             "' have changed beside its adapter, which PEFT cannot save: export with --format "
             "safetensors");
  return modules;
}

WeightsFile fileOf(const Weights &weights, const Modules &modules) {
  WeightsFile file;
  for (const AuthorsTensor &tensor : weights.tensors) {
    std::vector<AuthorsName> names;
    for (const AuthorsName &author : tensor.names)
      if (!tensor.adaptedModule().empty() ||
          std::ranges::any_of(modules.replaced, [&](const std::string &module) {
            return isWithin(author.name, module);
          }))
        names.push_back({concat(peftPrefix, author.name), author.isTransposed});
    if (tensor.isWhole())
      file.addUnder(names, tensor.type, tensor.shape, [&] { return weights.present(tensor); });
  }
  return file;
}

} // namespace

void writePeftAdapter(const Trainer &trainer, const Model &model, const WeightsRequest &request,
                      Destinations destinations, const Notes &note) {
  const Weights weights(trainer, model, request);
  const Modules modules = modulesOf(weights);
  const Json config{{"peft_type", "LORA"},
                    {"r", modules.rank},
                    {"lora_alpha", adapterAlpha(trainer).value_or(modules.rank)},
                    {"lora_dropout", 0},
                    {"bias", "none"},
                    {"target_modules", modules.adapted},
                    {"modules_to_save", modules.replaced.empty() ? Json() : Json(modules.replaced)},
                    {"inference_mode", true}};

  const std::filesystem::path folder = pathOf(request.destination);
  std::error_code error;
  if (std::filesystem::create_directories(folder, error); error)
    rt::fail(GRADC_IO_ERROR, "cannot make the folder '", request.destination,
             "': ", error.message());
  destinations.read({request.initial});
  for (const std::string_view name : {peftWeights, peftConfig})
    destinations.add(textOf(folder / name), FileKind::Export);
  fileOf(weights, modules).write(textOf(folder / peftWeights));
  rt::AtomicFile text(textOf(folder / peftConfig));
  text.append(dump(config) + "\n");
  text.commit();
  destinations.markWritten();
  if (!model.manifest().at("options").value("--head", "").empty())
    note("warning: PEFT loads the layer that --head added only into a model that has a module "
         "'head'");
}

} // namespace gradc::train
