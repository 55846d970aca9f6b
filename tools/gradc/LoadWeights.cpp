#include "tools/gradc/LoadWeights.h"

#include "runtime/checkpoint/Checkpoint.h"
#include "runtime/checkpoint/CheckpointFormat.h"
#include "runtime/trainer/Trainer.h"
#include "tools/gradc/Command.h"
#include "tools/gradc/Console.h"
#include "train/data/OrtCheckpoint.h"
#include "train/data/TensorFile.h"

#include <algorithm>

namespace gradc::cli {
namespace {

rt::OptimizerRecord continuedOptimizer(const data::OrtCheckpoint &ort, const rt::State &state) {
  const std::string_view name = state.program.optimizerName();
  const bool isAdam = !ort.optimizer->moments.empty();
  if (isAdam != name.starts_with("adamw"))
    refuse(ort.file.label, " has the state of ", isAdam ? "AdamW" : "SGD",
           ": compile with --optimizer ", isAdam ? "adamw-ort" : "sgd");
  if (name == "adamw")
    note("warning: ONNX Runtime's AdamW differs a little from this one: compile with --optimizer "
         "adamw-ort to go on as it would");
  for (const gradc_abi_tensor *parameter : state.program.parameters())
    if (rt::hasGradient(*parameter) &&
        std::ranges::find(ort.trainable, parameter->name, &rt::FileTensor::name) ==
            ort.trainable.end())
      refuse("'", parameter->name, "' trains here and not in ", ort.file.label,
             ": compile with --train or --freeze to train the same parameters");

  rt::OptimizerRecord record{std::string(name), state.settings, {.step = ort.optimizer->step}};
  record.settings.learning_rate = ort.optimizer->learningRate;
  return record;
}

/// Rewrites it as one of ours, so that one loader does all the checking.
void loadOrt(rt::State &state, const data::OrtCheckpoint &ort, OrtOptimizer wanted) {
  // ONNX Runtime leaves in the graph the initializers that it was not told about.
  // Like a checkpoint of version 1, it has the tensors as the model's file does.
  rt::CheckpointInfo info{.version = 1, .trainableOnly = true, .properties = ort.properties};
  std::vector<rt::FileTensor> tensors = ort.trainable;
  for (const rt::FileTensor &tensor : ort.frozen) {
    if (state.program.find(GRADC_PARAMETER, tensor.name))
      tensors.push_back(tensor);
    else
      note("warning: the frozen tensor '", tensor.name,
           "' is not a parameter here, and is not loaded");
  }
  if (wanted == OrtOptimizer::Keep && ort.optimizer && state.program.momentCount() != 0) {
    info.optimizer = continuedOptimizer(ort, state);
    tensors.insert(tensors.end(), ort.optimizer->moments.begin(), ort.optimizer->moments.end());
  }

  std::string bytes = rt::safetensorsHeader(
      std::vector<rt::TensorHeader>(tensors.begin(), tensors.end()), rt::encodeMetadata(info));
  for (const rt::FileTensor &tensor : tensors)
    bytes += rt::asText(tensor.data);
  rt::loadCheckpoint(state, rt::Source(bytes.data(), bytes.size(), ort.file.label), 0);
}

} // namespace

void loadWeights(Trainer &trainer, const std::string &path, OrtOptimizer state) {
  if (const data::Blob file = data::mapFile(path); data::OrtCheckpoint::matches(file))
    loadOrt(trainer.handle()->state, data::OrtCheckpoint(file, path), state);
  else
    trainer.load(path, GRADC_WITHOUT_OPTIMIZER);
}

std::set<std::string> tensorsIn(const std::string &path) {
  std::set<std::string> names;
  const auto add = [&](std::span<const rt::FileTensor> tensors) {
    for (const rt::FileTensor &tensor : tensors)
      names.insert(tensor.name);
  };
  if (const data::Blob file = data::mapFile(path); data::OrtCheckpoint::matches(file))
    add(data::OrtCheckpoint(file, path).trainable);
  else
    add(rt::Safetensors(rt::Source(path)).tensors);
  return names;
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

} // namespace gradc::cli
