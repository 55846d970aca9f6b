#include "train/fit/TrainingLoop.h"

namespace gradc::train {

int64_t TrainingLoop::stepsDone() const {
  const gradc_progress progress = trainer.progress();
  return progress.step + progress.skipped - firstStep;
}

int64_t TrainingLoop::stepsAfter(int64_t epochs) const {
  const gradc_progress progress = trainer.progress();
  const auto stepsFrom = [&](int64_t sample) {
    const int64_t batches = training.countFrom(sample);
    return batches == 0 ? 0 : ((batches - 1) / accumulate) + 1;
  };
  if (epochs <= epochsDone())
    return stepsDone();
  if (epochs > INT64_MAX / 4 / stepsFrom(0))
    refuse(epochs, " epochs are more steps than can be counted");
  return stepsDone() + stepsFrom(progress.sample) + ((epochs - epochsDone() - 1) * stepsFrom(0));
}

void TrainingLoop::orderSamples() {
  if (shuffle)
    training.shuffle(trainer.settings().seed, trainer.progress().epoch);
  if (augments)
    training.vary({trainer.settings().seed, trainer.progress().epoch});
}

std::optional<gradc_result> TrainingLoop::runPasses(int64_t sample, int64_t batches) {
  for (; batches > 0; --batches, sample += training.size()) {
    const Inputs inputs = readBatch(training, trainingFeatures.get(), sample, ranks.rank());
    if (batches == 1 && lossScale == 1 && ranks.size() == 1)
      return trainer.step(inputs);
    if (!inputs.empty()) // A rank that sits the batch out only takes part in the update.
      trainer.trainStep(inputs, lossScale);
  }
  return std::nullopt;
}

gradc_result TrainingLoop::step() {
  const gradc_progress before = trainer.progress();
  const int64_t batches = std::min(accumulate, training.countFrom(before.sample));
  std::optional<gradc_result> result;
  try {
    ranks.together([&] { result = runPasses(before.sample, batches); });
  } catch (const std::exception &error) {
    trainer.zeroGrad();
    trainer.setProgress(before);
    rt::fail(statusOf(error), "at step ", stepsDone() + 1, ": ", error.what());
  }
  if (!result) {
    result = trainer.optimizerStep();
    trainer.zeroGrad();
    result->loss /= lossScale;
  }

  gradc_progress progress = trainer.progress();
  const int64_t next = before.sample + (batches * training.size());
  const bool epochEnds = training.countFrom(next) == 0;
  progress.epoch += epochEnds ? 1 : 0;
  progress.sample = epochEnds ? 0 : next;
  trainer.setProgress(progress);
  return *result;
}

} // namespace gradc::train
