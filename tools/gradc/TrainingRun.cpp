#include "tools/gradc/TrainingRun.h"

#include "tools/gradc/Console.h"
#include "tools/gradc/History.h"
#include "tools/gradc/Interrupts.h"
#include "tools/gradc/ProgressBar.h"

#include <cmath>

namespace gradc::cli {
namespace {

constexpr double secondsBetweenCheckpoints = 60;
constexpr std::string_view remedyForDivergence =
    ": lower --lr, check the data, or use --clip-norm or --skip-non-finite";

class Run {
public:
  Run(TrainingLoop &loop, const RunFiles &files, const RunOptions &options)
      : loop(loop), trainer(loop.trainer), ranks(loop.ranks), files(files), options(options) {}

  void toEnd();

private:
  /// Remembers a failure, which ends the run.
  void attempt(const std::function<void()> &work);
  void advance();
  void report(const gradc_result &result, int64_t epoch);
  std::string summary(const std::optional<Evaluation> &evaluated);
  void save();
  void saveAtEnd();
  void recover();
  bool replayTo(int64_t target);
  std::string whatIsSaved() const;

  TrainingLoop &loop;
  Trainer &trainer;
  Ranks &ranks;
  const RunFiles &files;
  const RunOptions &options;

  const gradc_progress start = trainer.progress();
  const int64_t resumedAt = loop.stepsDone();
  ProgressBar bar{resumedAt, loop.totalSteps};
  std::optional<History> history;
  LossTotal epochLoss{false};
  std::string outcome;
  /// Whether any update so far had something to learn from.
  bool hasLearned = false;
  /// Those of the latest steps, by step.
  std::map<int64_t, double> losses;

  int64_t savedAt = resumedAt;
  std::string savedAs = files.checkpoint;
  double lastSave = now();
  std::vector<std::string> failures;
  /// Whether an update has made the trainer's state worthless.
  bool isSpoiled = false;
};

void Run::attempt(const std::function<void()> &work) {
  try {
    work();
  } catch (const std::exception &error) {
    if (std::ranges::find(failures, error.what()) == failures.end())
      failures.emplace_back(error.what());
  }
}

void Run::advance() {
  const gradc_progress before = trainer.progress();
  if (before.sample == 0 || loop.stepsDone() == resumedAt) {
    epochLoss = LossTotal(false);
    loop.orderSamples();
  }
  const gradc_result result = loop.step();
  const int64_t done = loop.stepsDone();
  if (result.finite == 0 && result.updated != 0) {
    isSpoiled = true;
    refuse("the ", std::isfinite(result.loss) ? "gradient" : "loss", " is not finite at step ",
           done, remedyForDivergence);
  }
  losses[done] = result.loss;
  losses.erase(done - 3);
  hasLearned |= result.updated != 0 && result.loss_weight != 0;
  if (ranks.isFirst())
    report(result, before.epoch + 1);
  if (!hasLearned && start.sample == 0 && trainer.progress().sample == 0)
    refuse(trainer.progress().step == start.step
               ? "every step was skipped, so nothing was learned: check the data for NaN"
               : "the training data has no valid label: the loss counted nothing in a whole epoch");
  if (done != loop.totalSteps &&
      (options.checkpointEvery ? done % *options.checkpointEvery == 0
                               : now() > lastSave + secondsBetweenCheckpoints))
    save();
}

void Run::report(const gradc_result &result, int64_t epoch) {
  const int64_t done = loop.stepsDone();
  // A run that cannot take one step leaves all files as they are.
  if (!history) {
    if (!options.resumes)
      files.keepEarlier();
    history.emplace(files.metrics, options.plot, resumedAt);
  }
  if (result.updated != 0) {
    epochLoss.add(result);
  } else {
    bar.clear();
    note("warning: step ", done, " was skipped, because its loss or gradient is not finite");
  }
  bar.update(done, epochLoss.value());

  std::optional<Evaluation> evaluated;
  if (trainer.progress().sample == 0 || done == loop.totalSteps) {
    attempt([&] {
      if (loop.evaluation)
        evaluated = evaluate(trainer, loop.folder, *loop.evaluation, isInterrupted);
      outcome = summary(evaluated);
      bar.clear();
      note("epoch ", epoch, "  ", outcome);
    });
  }
  history->add(done, epoch, result, evaluated);
}

std::string Run::summary(const std::optional<Evaluation> &evaluated) {
  std::string text = "loss " + significant(epochLoss.value());
  if (evaluated)
    return text + "  " + evaluated->text("eval ");
  // The loss alone says little of a regression. After a whole epoch, one more pass is cheap.
  const auto sole = loop.folder.soleLoss();
  if (loop.stepsDone() != loop.totalSteps || loop.evaluation || trainer.progress().epoch == 0 ||
      !sole || !sole->isRegression())
    return text;
  Batches all = loop.training.unshared();
  const auto fit = evaluate(trainer, loop.folder, all, isInterrupted);
  return fit ? text + fit->scoresText("train ") : text;
}

void Run::save() {
  if (!ranks.isFirst() || !history || loop.stepsDone() == savedAt)
    return;
  const unsigned flags = options.checkpointFlags | GRADC_ONLY_IF_FINITE;
  try {
    trainer.save(files.checkpoint, flags);
  } catch (const RuntimeError &error) {
    if (error.status() == GRADC_NOT_FINITE) {
      isSpoiled = true;
      refuse("the weights are not finite after step ", loop.stepsDone(), remedyForDivergence);
    }
    if (const auto path = files.saveElsewhere(trainer, flags)) {
      savedAs = *path;
      savedAt = loop.stepsDone();
    }
    throw;
  }
  savedAt = loop.stepsDone();
  lastSave = now();
  history->writePlot();
}

void Run::saveAtEnd() {
  if (!isSpoiled && loop.stepsDone() > resumedAt && trainer.progress().step == start.step)
    refuse("every step was skipped, so nothing was learned: check the data for NaN");
  if (!isSpoiled && (hasLearned || failures.empty()))
    save();
}

/// Returns whether the state there still gives a finite loss.
bool Run::replayTo(int64_t target) {
  if (ranks.isFirst() && savedAt == resumedAt)
    options.restart();
  else if (ranks.isFirst())
    trainer.load(savedAs);
  ranks.join(trainer, loop.folder.lossIsSum());
  const int64_t first = loop.stepsDone();
  gradc_result result{};
  int64_t sample = 0;
  while (loop.stepsDone() < target && !ranks.any(isInterrupted())) {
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
  const bool canGoBack =
      savedAt == resumedAt || (options.checkpointFlags & GRADC_WITHOUT_OPTIMIZER) == 0;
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
      attempt([&] { files.keepCheckpoint(); });
      attempt([&] { save(); });
    }
    if (!ranks.any(isSpoiled))
      return;
  }
}

std::string Run::whatIsSaved() const {
  if (savedAt == resumedAt || !ranks.isFirst())
    return options.resumes ? concat("; '", files.checkpoint, "' was left as it was") : "";
  const bool canResume = (options.checkpointFlags & GRADC_WITHOUT_OPTIMIZER) == 0;
  return concat("; saved '", savedAs, "' at step ", savedAt,
                canResume ? ": add --resume to go on from that --checkpoint" : "");
}

void Run::toEnd() {
  catchInterrupts();
  attempt([&] {
    while (loop.stepsDone() < loop.totalSteps && !ranks.any(isInterrupted() || !failures.empty()))
      attempt([&] { advance(); });
  });
  bar.clear();
  const int64_t stoppedAt = loop.stepsDone();
  attempt([&] { saveAtEnd(); });
  if (ranks.any(isSpoiled))
    attempt([&] { recover(); });

  // Once any rank ends with an error mpirun kills the first, which must have saved by then.
  ranks.finish();
  if (!failures.empty())
    refuse(join(failures, "; "), ranks.isFirst() ? whatIsSaved() : "");
  if (stoppedAt < loop.totalSteps)
    refuse("interrupted after step ", stoppedAt, whatIsSaved());
  if (savedAt != resumedAt)
    note("saved '", savedAs, "'");
  print(counted(stoppedAt, "step"), outcome.empty() ? "" : "  ", outcome);
}

} // namespace

void runToEnd(TrainingLoop &loop, const RunFiles &files, const RunOptions &options) {
  Run(loop, files, options).toEnd();
}

} // namespace gradc::cli
