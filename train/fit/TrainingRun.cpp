#include "train/fit/TrainingRun.h"

#include "train/files/History.h"
#include "train/fit/BestSoFar.h"

#include <chrono>
#include <cmath>

namespace gradc::train {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::minutes timeBetweenCheckpoints(1);
constexpr std::string_view remedyForDivergence =
    ": lower --lr, check the data, or use --clip-norm or --skip-non-finite";
constexpr std::string_view remedyForCtc =
    ", as when a sample has too few frames for its labels: remove such samples, or compile with "
    "--loss-option zero-infinity=on";

class Run {
public:
  Run(TrainingLoop &loop, const RunFiles &files, const FitOptions &options,
      const FitCallbacks &callbacks, const std::function<void()> &restart)
      : loop(loop), trainer(loop.trainer), ranks(loop.ranks), files(files), options(options),
        callbacks(callbacks), note(callbacks.note), restart(restart) {}

  FitOutcome toEnd();

private:
  /// Remembers a failure, which ends the run.
  void attempt(const std::function<void()> &work);
  /// Once the answer is yes, it stays so.
  bool isAskedToStop();
  void advance();
  void report();
  void score();
  void evaluateHeldOut();
  /// Takes the evaluation that the run before did not finish.
  void catchUp();
  void compareWithBest(double loss);
  bool hasRunOutOfPatience() const;
  void save();
  void writeCheckpoint();
  void saveAtEnd();
  void recover();
  /// To the last checkpoint, or else to the start.
  void goBack();
  bool replayTo(int64_t target);
  std::string whatIsSaved() const;

  TrainingLoop &loop;
  Trainer &trainer;
  Ranks &ranks;
  const RunFiles &files;
  const FitOptions &options;
  const FitCallbacks &callbacks;
  const Notes &note;
  const std::function<void()> &restart;

  const gradc_progress start = trainer.progress();
  const int64_t resumedAt = loop.stepsDone();
  FitProgress latest{.step = resumedAt, .totalSteps = loop.totalSteps, .epoch = loop.epochsDone()};
  std::optional<History> history;
  LossTotal epochLoss{false};
  BestSoFar best = BestSoFar::of(trainer);
  bool hasBeenAskedToStop = false;
  /// Whether any update so far had something to learn from.
  bool hasLearned = false;
  /// Those of the latest steps, by step.
  std::map<int64_t, double> losses;

  int64_t savedAt = resumedAt;
  std::string savedAs = files.checkpoint;
  Clock::time_point lastSave = Clock::now();
  std::vector<std::string> failures;
  gradc_status firstStatus = GRADC_OK;
  /// Whether an update has made the trainer's state worthless.
  bool isSpoiled = false;
};

void Run::attempt(const std::function<void()> &work) {
  try {
    work();
  } catch (const std::exception &error) {
    if (failures.empty())
      firstStatus = statusOf(error);
    if (std::ranges::find(failures, error.what()) == failures.end())
      failures.emplace_back(error.what());
  }
}

bool Run::isAskedToStop() {
  hasBeenAskedToStop = hasBeenAskedToStop || (callbacks.shouldStop && callbacks.shouldStop());
  return hasBeenAskedToStop;
}

void Run::advance() {
  const int64_t epoch = loop.epochsDone() + 1;
  if (trainer.progress().sample == 0 || loop.stepsDone() == resumedAt) {
    epochLoss = LossTotal(false);
    loop.orderSamples();
  }
  const gradc_result result = loop.step();
  const int64_t done = loop.stepsDone();
  if (result.finite == 0 && result.updated != 0) {
    isSpoiled = true;
    rt::fail(GRADC_NOT_FINITE, "the ", std::isfinite(result.loss) ? "gradient" : "loss",
             " is not finite at step ", done,
             std::isinf(result.loss) && loop.model.hasLoss("ctc") ? remedyForCtc
                                                                  : remedyForDivergence);
  }
  losses[done] = result.loss;
  losses.erase(done - 3);
  hasLearned |= result.updated != 0 && result.loss_weight != 0;
  if (result.updated != 0)
    epochLoss.add(result);
  latest = {done, loop.totalSteps, epoch, result, epochLoss.value()};
  if (ranks.isFirst())
    report();
  if (!hasLearned && start.sample == 0 && trainer.progress().sample == 0)
    refuse(trainer.progress().step == start.step
               ? "every step was skipped, so nothing was learned: check the data for NaN"
               : "the training data has no valid label: the loss counted nothing in a whole epoch");
  if (done != loop.totalSteps &&
      (options.checkpointEvery ? done % *options.checkpointEvery == 0
                               : Clock::now() > lastSave + timeBetweenCheckpoints))
    save();
}

void Run::report() {
  // A run that cannot take one step leaves all files as they are.
  if (!history) {
    if (!options.resume)
      files.keepEarlier(note);
    history.emplace(files.metrics, options.plot, resumedAt);
  }
  if (latest.result.updated == 0)
    note("warning: step ", latest.step, " was skipped, because its loss or gradient is not finite");
  if (callbacks.onStep)
    callbacks.onStep(latest);
  latest.endsEpoch = trainer.progress().sample == 0 || latest.step == loop.totalSteps;
  attempt([&] { score(); });
  if (loop.evaluationIsDue)
    record(trainer, "evaluation-due", int64_t{1});
  history->add(latest.step, latest.epoch, latest.result, latest.evaluation);
}

void Run::score() {
  const bool isLast = latest.step == loop.totalSteps;
  const bool isDue = loop.evaluationEvery == 0 ? latest.endsEpoch
                                               : isLast || latest.step % loop.evaluationEvery == 0;
  if (loop.evaluation && isDue) {
    evaluateHeldOut();
  } else if (isLast && loop.epochsDone() != 0) {
    // The loss alone says little of a regression. After a whole epoch, one more pass is cheap.
    if (const auto sole = loop.model.soleLoss(); sole && sole->isRegression()) {
      Batches all = loop.training.unshared();
      latest.trainingScores = evaluate(trainer, loop.model, all, [&] { return isAskedToStop(); });
    }
  }
  if (callbacks.onEpoch && (latest.endsEpoch || latest.evaluation))
    callbacks.onEpoch(latest);
}

void Run::evaluateHeldOut() {
  loop.evaluationIsDue = true;
  const auto stop = [&] { return isAskedToStop(); };
  latest.evaluation =
      evaluate(trainer, loop.model, *loop.evaluation, stop, loop.evaluationFeatures.get());
  if (!latest.evaluation)
    return;
  compareWithBest(latest.evaluation->loss);
  loop.evaluationIsDue = false;
}

/// It needs no checkpoint of its own: from the old one, it comes out the same again.
void Run::catchUp() {
  evaluateHeldOut();
  if (!latest.evaluation)
    return;
  note("step ", latest.step, "  ", latest.evaluation->text("eval "));
  history.emplace(files.metrics, options.plot, resumedAt, latest.evaluation);
  history->writePlot();
}

void Run::compareWithBest(double loss) {
  const BestSoFar before = best;
  const bool isBest = best.consider(loss, latest.step);
  best.keepIn(trainer);
  if (!isBest || !files.best)
    return;
  try {
    trainer.save(*files.best,
                 options.checkpointFlags | GRADC_WITHOUT_OPTIMIZER | GRADC_ONLY_IF_FINITE);
  } catch (const RuntimeError &) {
    best = before; // Those weights are still what the file holds.
    best.keepIn(trainer);
    throw;
  }
}

bool Run::hasRunOutOfPatience() const {
  return ranks.isFirst() && loop.patience != 0 && best.evaluationsSince >= loop.patience;
}

void Run::save() {
  if (!ranks.isFirst() || !history || loop.stepsDone() == savedAt)
    return;
  if (!files.checkpoint.empty())
    writeCheckpoint();
  lastSave = Clock::now();
  history->writePlot();
}

void Run::writeCheckpoint() {
  const unsigned flags = options.checkpointFlags | GRADC_ONLY_IF_FINITE;
  try {
    trainer.save(files.checkpoint, flags);
  } catch (const RuntimeError &error) {
    if (error.status() == GRADC_NOT_FINITE) {
      isSpoiled = true;
      rt::fail(GRADC_NOT_FINITE, "the weights are not finite after step ", loop.stepsDone(),
               remedyForDivergence);
    }
    // What trained can be saved even where the file of the frozen weights has changed.
    auto path = files.saveElsewhere(trainer, flags);
    if (!path)
      path = files.saveElsewhere(trainer, flags | GRADC_TRAINABLE_ONLY);
    if (path) {
      savedAs = *path;
      savedAt = loop.stepsDone();
    }
    throw;
  }
  savedAt = loop.stepsDone();
}

void Run::saveAtEnd() {
  if (!isSpoiled && loop.stepsDone() > resumedAt && trainer.progress().step == start.step)
    refuse("every step was skipped, so nothing was learned: check the data for NaN");
  if (!isSpoiled && (hasLearned || failures.empty()))
    save();
}

void Run::goBack() {
  if (ranks.isFirst() && savedAt != resumedAt)
    trainer.load(savedAs);
  else if (ranks.isFirst() && restart)
    restart();
  ranks.join(trainer, loop.model.lossIsSum());
}

/// Returns whether the state there still gives a finite loss.
bool Run::replayTo(int64_t target) {
  goBack();
  const int64_t first = loop.stepsDone();
  gradc_result result{};
  int64_t sample = 0;
  while (loop.stepsDone() < target && !ranks.any(isAskedToStop())) {
    sample = trainer.progress().sample;
    if (sample == 0 || loop.stepsDone() == first)
      loop.orderSamples();
    result = loop.step();
  }
  if (const auto wanted = losses.find(loop.stepsDone());
      wanted != losses.end() &&
      std::abs(result.loss - wanted->second) > 1e-3 * std::abs(result.loss))
    refuse("the steps since the last checkpoint could not be repeated");
  const Inputs inputs = loop.training.at(sample, ranks.rank());
  return !ranks.any(!inputs.empty() && !std::isfinite(trainer.evalStep(inputs).loss));
}

/// A fused step has made its update by the time that its loss is known. Steps are repeatable, so
/// taking them again finds the state before it, and no good step pays for a copy.
void Run::recover() {
  const int64_t spoiledAt = loop.stepsDone();
  const bool canGoBack = savedAt == resumedAt
                             ? restart != nullptr
                             : (options.checkpointFlags & GRADC_WITHOUT_OPTIMIZER) == 0;
  // If the weights and not the batch were to blame, the step before spoiled them.
  for (const int64_t target : {spoiledAt - 1, spoiledAt - 2}) {
    if (!ranks.any(ranks.isFirst() && canGoBack && target > savedAt))
      return;
    note("taking steps ", savedAt + 1, " to ", target, " again, to save the last good state");
    if (!replayTo(target))
      continue;
    isSpoiled = false;
    // The run may have been going astray for long, so an older state may be the better one.
    if (ranks.isFirst() && loop.stepsDone() != savedAt) {
      attempt([&] { files.keepCheckpoint(note); });
      attempt([&] { save(); });
    }
    if (!ranks.any(isSpoiled))
      return;
  }
}

std::string Run::whatIsSaved() const {
  if (savedAt == resumedAt || !ranks.isFirst())
    return options.resume ? concat("; '", files.checkpoint, "' was left as it was") : "";
  const bool canResume = (options.checkpointFlags & GRADC_WITHOUT_OPTIMIZER) == 0;
  return concat("; saved '", savedAs, "' at step ", savedAt,
                canResume ? ": add --resume to go on from that --checkpoint" : "");
}

FitOutcome Run::toEnd() {
  if (loop.evaluationIsDue)
    attempt([&] { catchUp(); });
  attempt([&] {
    while (loop.stepsDone() < loop.totalSteps &&
           !ranks.any(isAskedToStop() || !failures.empty() || hasRunOutOfPatience()))
      attempt([&] { advance(); });
  });
  latest.step = loop.stepsDone();
  if (ranks.any(hasRunOutOfPatience()) && latest.step < latest.totalSteps) {
    latest.totalSteps = latest.step;
    if (ranks.isFirst())
      note("stopping early, after ", counted(best.evaluationsSince, "evaluation"),
           " with no lower loss");
  }
  if (ranks.isFirst() && files.best && best.step != 0)
    note("the lowest evaluation loss is ", significant(best.loss), ", at step ", best.step,
         ", in '", *files.best, "'");
  attempt([&] { saveAtEnd(); });
  if (ranks.any(isSpoiled))
    attempt([&] { recover(); });
  // The caller goes on with this trainer, unless it is one that can be made again.
  if (ranks.any(isSpoiled) && !options.remakeTrainer)
    attempt([&] { goBack(); });

  // Once any rank ends with an error mpirun kills the first, which must have saved by then.
  ranks.finish();
  if (!failures.empty())
    rt::fail(firstStatus, join(failures, "; "), ranks.isFirst() ? whatIsSaved() : "");
  return {latest, savedAt == resumedAt ? std::nullopt : std::optional(savedAs), whatIsSaved(),
          loop.evaluationIsDue};
}

} // namespace

FitOutcome runToEnd(TrainingLoop &loop, const RunFiles &files, const FitOptions &options,
                    const FitCallbacks &callbacks, const std::function<void()> &restart) {
  return Run(loop, files, options, callbacks, restart).toEnd();
}

} // namespace gradc::train
