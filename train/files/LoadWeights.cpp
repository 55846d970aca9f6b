#include "train/files/LoadWeights.h"

#include "support/CheckpointFormat.h"
#include "support/Optimizers.h"
#include "train/data/OrtCheckpoint.h"
#include "train/data/TensorFile.h"
#include "train/weights/ReadWeights.h"

#include <algorithm>
#include <gradc/abi.h>
#include <nlohmann/json.hpp>

namespace gradc::train {
namespace {

rt::OptimizerRecord continuedOptimizer(const data::OrtCheckpoint &ort, const Trainer &trainer,
                                       const Notes &note) {
  const std::string_view name = rt::optimizerNames.at(trainer.program()->optimizer);
  const bool isAdam = !ort.optimizer->moments.empty();
  if (isAdam != name.starts_with("adamw"))
    refuse(ort.file.label, " has the state of ", isAdam ? "AdamW" : "SGD",
           ": compile with --optimizer ", isAdam ? "adamw-ort" : "sgd");
  if (name == "adamw")
    note("warning: ONNX Runtime's AdamW differs a little from this one: compile with --optimizer "
         "adamw-ort to go on as it would");
  for (const gradc_tensor_info &parameter : describe(trainer.program(), GRADC_PARAMETER))
    if (parameter.has_gradient != 0 &&
        std::ranges::find(ort.trainable, parameter.name, &rt::FileTensor::name) ==
            ort.trainable.end())
      refuse("'", parameter.name, "' trains here and not in ", ort.file.label,
             ": compile with --train or --freeze to train the same parameters");

  rt::OptimizerRecord record{std::string(name), trainer.settings(), {.step = ort.optimizer->step}};
  record.settings.learning_rate = ort.optimizer->learningRate;
  return record;
}

/// The runtime's refusal names the file that the bytes were made from.
void loadAs(Trainer &trainer, rt::Bytes checkpoint, const std::string &label) {
  const gradc_status status =
      gradc_load_from_memory(trainer.handle(), checkpoint.data(), checkpoint.size(), 0);
  if (status == GRADC_OK)
    return;
  std::string message = gradc_last_error();
  if (message.starts_with(rt::checkpointInMemory))
    message.replace(0, rt::checkpointInMemory.size(), label);
  rt::fail(status, message);
}

/// Rewrites it as one of ours, so that one loader does all the checking.
void loadOrt(Trainer &trainer, const data::OrtCheckpoint &ort, OrtOptimizer wanted,
             const Notes &note) {
  // ONNX Runtime leaves in the graph the initializers that it was not told about.
  // Like a checkpoint of version 1, it has the tensors as the model's file does.
  rt::CheckpointInfo info{.version = 1, .trainableOnly = true, .properties = ort.properties};
  std::vector<rt::FileTensor> tensors = ort.trainable;
  for (const rt::FileTensor &tensor : ort.frozen) {
    if (size_t index = 0;
        gradc_find(trainer.program(), GRADC_PARAMETER, tensor.name.c_str(), &index) == GRADC_OK)
      tensors.push_back(tensor);
    else
      note("warning: the frozen tensor '", tensor.name,
           "' is not a parameter here, and is not loaded");
  }
  if (wanted == OrtOptimizer::Keep && ort.optimizer &&
      trainer.program()->optimizer != GRADC_ABI_OPTIMIZER_NONE) {
    info.optimizer = continuedOptimizer(ort, trainer, note);
    tensors.insert(tensors.end(), ort.optimizer->moments.begin(), ort.optimizer->moments.end());
  }

  std::string bytes = rt::safetensorsHeader(
      std::vector<rt::TensorHeader>(tensors.begin(), tensors.end()), rt::encodeMetadata(info));
  for (const rt::FileTensor &tensor : tensors)
    bytes += rt::asText(tensor.data);
  loadAs(trainer, rt::asBytes(bytes), ort.file.label);
}

} // namespace

void loadWeights(Trainer &trainer, const std::string &path, const Notes &note, OrtOptimizer state) {
  if (const data::Blob file = data::mapFile(path); data::OrtCheckpoint::matches(file))
    loadOrt(trainer, data::OrtCheckpoint(file, path), state, note);
  else
    trainer.load(path, GRADC_WITHOUT_OPTIMIZER);
}

void loadWeights(Trainer &trainer, const Model &model, const std::string &path, const Notes &note,
                 OrtOptimizer state) try {
  if (!loadAuthorsWeights(trainer, model, path, note))
    loadWeights(trainer, path, note, state);
} catch (const RuntimeError &error) {
  const std::string type =
      model.manifest().value("options", Json::object()).value("--quantize", "");
  if (type.empty() || std::string_view(error.what()).find("another model") == std::string::npos)
    throw;
  throw RuntimeError(error.status(),
                     concat(error.what(), ". This one is compiled with --quantize ", type,
                            ", and a checkpoint of another precision does not fit it: export that "
                            "with --format peft or safetensors, and load the result"));
}

std::set<std::string> tensorsIn(const std::string &path) {
  std::set<std::string> names;
  const auto add = [&](std::span<const rt::FileTensor> tensors) {
    for (const rt::FileTensor &tensor : tensors)
      names.insert(tensor.name);
  };
  if (const data::Blob file = data::mapFile(path); data::OrtCheckpoint::matches(file))
    add(data::OrtCheckpoint(file, path).trainable);
  else if (rt::Safetensors own{rt::Source(path)}; own.metadata["format"] != "pt")
    add(own.tensors);
  return names;
}

void requireOrtCheckpoint(const std::string &path) {
  if (!data::OrtCheckpoint::matches(data::mapFile(path)))
    refuse("'", path, "' is not a checkpoint of ONNX Runtime");
}

bool hasOrtOptimizer(const std::string &path) {
  const data::Blob file = data::mapFile(path);
  return data::OrtCheckpoint::matches(file) && data::OrtCheckpoint(file, path).optimizer;
}

std::string optimizerToContinue(const std::string &path) {
  const data::Blob file = data::mapFile(path);
  if (!data::OrtCheckpoint::matches(file))
    return "";
  const data::OrtCheckpoint ort(file, path);
  return ort.optimizer && ort.optimizer->moments.empty() ? "sgd" : "adamw-ort";
}

} // namespace gradc::train
