#include "train/fit/TrainSettings.h"

#include "train/files/LoadWeights.h"
#include "train/fit/LearningRate.h"

#include <cmath>
#include <gradc/abi.h>

namespace gradc::train {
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

/// Returns whether the caller has asked for a learning rate.
bool applySettings(const FitOptions &options, const TrainingLoop &loop) {
  gradc_settings settings = loop.trainer.settings();
  const double earlierRate = settings.learning_rate;
  settings.learning_rate = options.learningRate.value_or(earlierRate);
  if (options.configure)
    options.configure(settings);
  if (options.warmupShare)
    settings.warmup_steps = static_cast<int64_t>(
        std::ceil((*options.warmupShare * static_cast<double>(loop.totalSteps)) - 1e-9));
  settings.total_steps = std::max<int64_t>(loop.firstStep + loop.totalSteps, 1);
  settings.average_batches = static_cast<int>(!loop.model.lossIsSum());
  loop.trainer.setSettings(settings);
  return options.learningRate || settings.learning_rate != earlierRate;
}

} // namespace

void chooseSteps(const FitOptions &options, const RunRecord &resumed, TrainingLoop &loop) {
  loop.shuffle = !options.keepsOrder && resumed.earlier("shuffle").value_or(1) != 0;
  const gradc_progress start = loop.trainer.progress();
  loop.firstStep =
      options.resume ? resumed.earlier("first-step").value_or(0) : start.step + start.skipped;
  loop.firstEpoch = options.resume ? resumed.earlier("first-epoch").value_or(0) : start.epoch;
  // A run is as long as its epochs, where those are what was asked for, also in other batches.
  std::optional<int64_t> epochs = options.epochs;
  std::optional<int64_t> steps = options.steps;
  if (!epochs && !steps && resumed.earlier("epochs").value_or(0) > 0)
    epochs = resumed.earlier("epochs");
  if (!epochs && !steps)
    steps = resumed.earlier("steps");
  if (!steps)
    epochs = epochs.value_or(1);
  loop.totalSteps = steps ? *steps : loop.stepsAfter(epochs.value_or(1));
  loop.evaluationEvery =
      options.evaluationEvery.value_or(resumed.earlier("eval-every").value_or(0));
  loop.patience = options.patience.value_or(resumed.earlier("early-stop").value_or(0));
  for (const auto &[key, value] : {std::pair("accumulate", loop.accumulate),
                                   {"eval-every", loop.evaluationEvery},
                                   {"early-stop", loop.patience},
                                   {"shuffle", loop.shuffle},
                                   {"first-step", loop.firstStep},
                                   {"first-epoch", loop.firstEpoch},
                                   {"epochs", epochs.value_or(0)},
                                   {"steps", loop.totalSteps}})
    record(loop.trainer, key, value);
}

std::string chooseSettings(const FitOptions &options, const RunRecord &resumed,
                           const TrainingLoop &loop) {
  const bool isRateGiven = applySettings(options, loop);
  Trainer &trainer = loop.trainer;
  gradc_settings settings = trainer.settings();
  const std::vector<std::string> added = newParameters(loop.model);
  double addedScale = resumed.earlier<double>("new-layer-scale").value_or(1);
  std::string reason;
  if (isRateGiven) {
    // A factor that gradc chose suits only the rate that it chose.
    if (addedScale != 1 && settings.learning_rate != resumed.earlier<double>("lr")) {
      for (const std::string &name : added)
        if (trainer.lrScale(name) == addedScale)
          setLrScaleOf(trainer, name, 1);
      addedScale = 1;
    }
  } else if (options.resume || (options.init && hasOrtOptimizer(*options.init))) {
    reason = " (the checkpoint's)";
  } else if (settings.learning_rate != freshRate || loop.firstStep != 0) {
    reason = " (the trainer's)";
  } else if (trainer.program()->optimizer == GRADC_ABI_OPTIMIZER_SGD) {
    reason = " (the default for SGD)";
  } else if (const auto rate = pretrainedRate(trainer, loop.model)) {
    settings.learning_rate = *rate;
    trainer.setSettings(settings);
    addedScale = freshRate / *rate;
    for (const std::string &name : added)
      setLrScaleOf(trainer, name, addedScale);
    reason = " (chosen for pretrained weights)";
  } else {
    reason = " (chosen for small or untrained layers)";
  }
  for (const auto &[pattern, factor] : options.lrScales)
    trainer.setLrScale(pattern, factor);
  record(trainer, "lr", settings.learning_rate);
  record(trainer, "new-layer-scale", addedScale);
  return describeRates(trainer) + reason;
}

} // namespace gradc::train
