#include "tools/gradc/TrainSettings.h"

#include "tools/gradc/Console.h"
#include "tools/gradc/LearningRate.h"
#include "tools/gradc/LoadWeights.h"
#include "tools/gradc/TrainFlags.h"

#include <gradc/abi.h>

namespace gradc::cli {
namespace {

/// Such as `7e-05, and 0.001 for 2 tensors`.
std::string describeRates(const Trainer &trainer) {
  std::map<double, std::vector<std::string>> scaled;
  for (const gradc_tensor_info &parameter : describe(trainer.program(), GRADC_PARAMETER))
    if (parameter.has_gradient != 0 && trainer.lrScale(parameter.name) != 1)
      scaled[trainer.lrScale(parameter.name)].emplace_back(parameter.name);
  const double rate = trainer.settings().learning_rate;
  std::string text = significant(rate);
  for (const auto &[factor, names] : scaled)
    text += concat(", and ", significant(rate * factor), " for ",
                   names.size() > 2 ? counted(std::ssize(names), "tensor") : join(names, " and "));
  return text;
}

} // namespace

void chooseSteps(const Arguments &arguments, const RunRecord &resumed, TrainingLoop &loop) {
  loop.shuffle = !arguments.has("no-shuffle") && resumed.earlier("shuffle").value_or(1) != 0;
  loop.firstStep = arguments.has("resume") ? resumed.earlier("first-step").value_or(0)
                                           : loop.trainer.progress().step;
  // A run is as long as its epochs, where those are what was asked for, also in other batches.
  std::optional<int64_t> epochs = arguments.integer("epochs", 0);
  std::optional<int64_t> steps = arguments.integer("steps", 0);
  if (!epochs && !steps && resumed.earlier("epochs").value_or(0) > 0)
    epochs = resumed.earlier("epochs");
  if (!epochs && !steps)
    steps = resumed.earlier("steps");
  if (!steps)
    epochs = epochs.value_or(1);
  loop.totalSteps = steps ? *steps : loop.stepsAfter(epochs.value_or(1));
  for (const auto &[key, value] : {std::pair("accumulate", loop.accumulate),
                                   {"shuffle", loop.shuffle},
                                   {"first-step", loop.firstStep},
                                   {"epochs", epochs.value_or(0)},
                                   {"steps", loop.totalSteps}})
    record(loop.trainer, key, value);
}

void applySettings(const Arguments &arguments, const TrainingLoop &loop) {
  const bool isSgd = loop.trainer.program()->optimizer == GRADC_ABI_OPTIMIZER_SGD;
  arguments.forbid(isSgd ? adamFlags() : sgdFlags(),
                   isSgd ? "is for AdamW" : "is for --optimizer sgd");

  gradc_settings settings = loop.trainer.settings();
  for (const auto &[flag, field] : {std::pair("lr", &settings.learning_rate),
                                    {"weight-decay", &settings.weight_decay},
                                    {"beta1", &settings.beta1},
                                    {"beta2", &settings.beta2},
                                    {"epsilon", &settings.epsilon},
                                    {"momentum", &settings.momentum},
                                    {"clip-norm", &settings.clip_norm}})
    *field = arguments.real(flag).value_or(*field);
  if (const auto schedule = arguments.choice("schedule", {"constant", "linear", "cosine"}))
    settings.schedule = static_cast<gradc_schedule>(*schedule);
  if (const auto seed = arguments.integer("seed", 0))
    settings.seed = *seed;
  settings.warmup_steps = arguments.integer("warmup", 0).value_or(settings.warmup_steps);
  settings.total_steps = std::max<int64_t>(loop.firstStep + loop.totalSteps, 1);
  settings.nesterov |= static_cast<int>(arguments.has("nesterov"));
  settings.bias_correction &= static_cast<int>(!arguments.has("no-bias-correction"));
  settings.skip_non_finite |= static_cast<int>(arguments.has("skip-non-finite"));
  settings.average_batches = static_cast<int>(!loop.folder.lossIsSum());
  loop.trainer.setSettings(settings);
}

std::string chooseRates(const Arguments &arguments, const RunRecord &resumed,
                        const TrainingLoop &loop) {
  Trainer &trainer = loop.trainer;
  gradc_settings settings = trainer.settings();
  const std::vector<std::string> added = newParameters(loop.folder);
  double addedScale = resumed.earlier<double>("new-layer-scale").value_or(1);
  std::string reason;
  if (arguments.has("lr")) {
    // A factor that gradc chose suits only the rate that it chose.
    if (addedScale != 1 && settings.learning_rate != resumed.earlier<double>("lr")) {
      for (const std::string &name : added)
        if (trainer.lrScale(name) == addedScale)
          setLrScaleOf(trainer, name, 1);
      addedScale = 1;
    }
  } else if (arguments.has("resume") ||
             (arguments.has("init") && hasOrtOptimizer(arguments.required("init")))) {
    reason = " (the checkpoint's)";
  } else if (trainer.program()->optimizer == GRADC_ABI_OPTIMIZER_SGD) {
    reason = " (the default for SGD)";
  } else if (const auto rate = pretrainedRate(trainer, loop.folder)) {
    settings.learning_rate = *rate;
    trainer.setSettings(settings);
    addedScale = freshRate / *rate;
    for (const std::string &name : added)
      setLrScaleOf(trainer, name, addedScale);
    reason = " (chosen for pretrained weights)";
  } else {
    reason = " (chosen for small or untrained layers)";
  }
  for (const auto &[pattern, factor] : lrScales(arguments))
    trainer.setLrScale(pattern, factor);
  record(trainer, "lr", settings.learning_rate);
  record(trainer, "new-layer-scale", addedScale);
  return describeRates(trainer) + reason;
}

} // namespace gradc::cli
