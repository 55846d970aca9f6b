#include "tools/gradc/TrainingLoop.h"

#include "tools/gradc/Console.h"
#include "tools/gradc/Execute.h"
#include "tools/gradc/ProgressBar.h"

#include <atomic>
#include <cmath>
#include <csignal>

namespace gradc::cli {
namespace {

constexpr double secondsBetweenCheckpoints = 60;

std::atomic<bool> interrupted = false;

/// The first signal asks for a stop after this step. The second one kills.
void catchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

} // namespace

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
  if (epochs <= progress.epoch)
    return stepsDone();
  if (epochs > INT64_MAX / 4 / stepsFrom(0))
    refuse(epochs, " epochs are more steps than can be counted");
  return stepsDone() + stepsFrom(progress.sample) + ((epochs - progress.epoch - 1) * stepsFrom(0));
}

gradc_result TrainingLoop::lastPass(Inputs inputs) {
  if (lossScale == 1 && !inputs.empty())
    return trainer.step(inputs);
  if (!inputs.empty())
    trainer.trainStep(inputs, lossScale);
  gradc_result result = trainer.optimizerStep();
  trainer.zeroGrad();
  result.loss /= lossScale;
  return result;
}

gradc_result TrainingLoop::step() {
  int64_t sample = trainer.progress().sample;
  gradc_result result{};
  try {
    for (int64_t left = std::min(accumulate, training.countFrom(sample)); left > 0; --left) {
      const Inputs inputs = training.at(sample, ranks.rank());
      if (left == 1)
        result = lastPass(inputs);
      else if (!inputs.empty())
        trainer.trainStep(inputs, lossScale);
      sample += training.size();
    }
  } catch (const RuntimeError &error) {
    refuse("at step ", stepsDone() + 1, ": ", error.what());
  }
  if (result.finite == 0 && result.updated != 0) {
    ranks.finish();
    refuse("the ", std::isfinite(result.loss) ? "gradient" : "loss", " is not finite at step ",
           stepsDone(), checkpoint ? concat(", so '", *checkpoint, "' was left as it was") : "",
           ": check the data for NaN, lower --lr, or use --clip-norm or --skip-non-finite");
  }

  gradc_progress progress = trainer.progress();
  const bool epochEnds = training.countFrom(sample) == 0;
  progress.epoch += epochEnds ? 1 : 0;
  progress.sample = epochEnds ? 0 : sample;
  trainer.setProgress(progress);
  return result;
}

void TrainingLoop::save(const History &history) const {
  if (checkpoint && ranks.isFirst())
    trainer.save(*checkpoint, checkpointFlags | GRADC_ONLY_IF_FINITE);
  history.writePlot();
}

std::string TrainingLoop::summary(double loss, const std::optional<Evaluation> &evaluated,
                                  bool isLast) {
  std::string text = "loss " + significant(loss);
  if (evaluated)
    return text + "  " + evaluated->text("eval ");
  // The loss alone says little of a regression. After a whole epoch, one more pass is cheap.
  const auto sole = folder.soleLoss();
  if (!isLast || evaluation || trainer.progress().epoch == 0 || !sole || !sole->isRegression())
    return text;
  Batches all = training.unshared();
  const auto fit = evaluate(trainer, folder, all, [] { return interrupted.load(); });
  return fit ? text + fit->scoresText("train ") : text;
}

void TrainingLoop::run(History &history) {
  catchInterrupts();
  const gradc_progress start = trainer.progress();
  const int64_t resumedAt = stepsDone();
  ProgressBar bar(resumedAt, totalSteps);
  LossTotal epochLoss(false);
  std::string outcome;
  double lastSave = now();

  while (stepsDone() < totalSteps && !ranks.any(interrupted)) {
    const gradc_progress before = trainer.progress();
    if (before.sample == 0 || stepsDone() == resumedAt) {
      epochLoss = LossTotal(false);
      if (shuffle)
        training.shuffle(trainer.settings().seed, before.epoch);
    }
    const gradc_result result = step();
    const int64_t done = stepsDone();
    if (result.updated != 0) {
      epochLoss.add(result);
    } else {
      bar.clear();
      note("warning: step ", done, " was skipped, because its loss or gradient is not finite");
    }
    if (ranks.isFirst())
      bar.update(done, epochLoss.value());

    std::optional<Evaluation> evaluated;
    if (ranks.isFirst() && (trainer.progress().sample == 0 || done == totalSteps)) {
      if (evaluation)
        evaluated = evaluate(trainer, folder, *evaluation, [] { return interrupted.load(); });
      outcome = summary(epochLoss.value(), evaluated, done == totalSteps);
      bar.clear();
      note("epoch ", before.epoch + 1, "  ", outcome);
    }
    history.add(done, before.epoch + 1, result, evaluated);
    if (done != totalSteps && (checkpointEvery ? done % *checkpointEvery == 0
                                               : now() > lastSave + secondsBetweenCheckpoints)) {
      save(history);
      lastSave = now();
    }
  }

  bar.clear();
  const bool learnedNothing = stepsDone() > resumedAt && trainer.progress().step == start.step;
  if (!learnedNothing)
    save(history);
  // Once any rank ends with an error mpirun kills the first, which must have saved by then.
  ranks.finish();
  if (learnedNothing)
    refuse("every step was skipped, so nothing was learned: check the data for NaN");
  if (stepsDone() < totalSteps)
    refuse("interrupted after step ", stepsDone(),
           checkpoint ? concat("; saved '", *checkpoint, "': add --resume to go on") : "");
  print(counted(stepsDone(), "step"), outcome.empty() ? "" : "  ", outcome);
}

} // namespace gradc::cli
