// The C API's calls that take a trainer.
#include "support/Validation.h"
#include "train/api/Boundary.h"
#include "train/files/LoadWeights.h"
#include "train/fit/Fit.h"
#include "train/fit/Standardization.h"

#include <cmath>

using namespace gradc;
using namespace gradc::train;

namespace {

using Purpose = data::DataFiles::Purpose;

gradc_scores plain(const Evaluation &evaluation) {
  return {evaluation.loss, evaluation.accuracy.value_or(NAN),
          evaluation.meanAbsoluteError.value_or(NAN), evaluation.r2.value_or(NAN)};
}

gradc_fit_progress plain(const FitProgress &now) {
  return {now.step,
          now.totalSteps,
          now.epoch,
          now.result,
          now.loss,
          now.evaluation ? 1 : 0,
          plain(now.evaluation.value_or(Evaluation{.loss = NAN}))};
}

FitCallbacks callbacksOf(const gradc_callbacks &own) {
  const auto reportTo = [&](auto function) {
    return [function, context = own.context](const FitProgress &now) {
      if (const gradc_fit_progress progress = plain(now); function != nullptr)
        function(context, &progress);
    };
  };
  return {.note = {[own](const std::string &text) {
            if (own.on_note != nullptr)
              own.on_note(own.context, text.c_str());
          }},
          .onStep = reportTo(own.on_step),
          .onEpoch = reportTo(own.on_epoch),
          .shouldStop = [own] {
            return own.should_stop != nullptr && own.should_stop(own.context) != 0;
          }};
}

template <typename T>
std::optional<T> unlessZero(T value) {
  return value == 0 ? std::nullopt : std::optional(value);
}

std::optional<int64_t> count(std::string_view name, int64_t value) {
  rt::requireCount(name, value);
  return unlessZero(value);
}

std::optional<std::string> path(const char *text) {
  return text == nullptr ? std::nullopt : std::optional<std::string>(text);
}

FitOptions optionsOf(const gradc_fit_options &own, const gradc_callbacks &callbacks) {
  rt::requireBelow("eval_split", own.eval_split, 1);
  if (own.epochs != 0 && own.steps != 0)
    refuse("give epochs or steps, not both");
  if (own.eval_data != nullptr && own.eval_split != 0)
    refuse("give eval_data or eval_split, not both");
  if (own.resume != 0 && own.checkpoint == nullptr)
    refuse("resume needs a checkpoint to go on from");
  if (own.resume != 0 && (own.checkpoint_flags & GRADC_WITHOUT_OPTIMIZER) != 0)
    refuse("resume needs the optimizer's state in the checkpoint");
  const bool resumes = own.resume != 0 && std::filesystem::exists(own.checkpoint);
  return {.batchSize = count("batch_size", own.batch_size),
          .accumulate = count("accumulate", own.accumulate),
          .epochs = count("epochs", own.epochs),
          .steps = count("steps", own.steps),
          .evaluationSplit = unlessZero(own.eval_split),
          .keepsOrder = own.no_shuffle != 0,
          .allowsCopiedLabels = own.allow_copied_labels != 0,
          .learningRate = unlessZero(own.learning_rate),
          .configure =
              [callbacks](gradc_settings &settings) {
                if (callbacks.configure != nullptr)
                  callbacks.configure(callbacks.context, &settings);
              },
          .init = path(own.init),
          .resume = resumes ? path(own.checkpoint) : std::nullopt,
          .plot = path(own.plot),
          .checkpointEvery = count("checkpoint_every", own.checkpoint_every),
          .checkpointFlags = own.checkpoint_flags,
          .featureBytes = own.feature_cache_bytes == 0
                              ? FeatureStore::defaultBytes
                              : static_cast<size_t>(std::max<int64_t>(own.feature_cache_bytes, 0))};
}

void requireTable(const Dataset &data, bool hasReadTable) {
  if (!hasReadTable && !filesOf(data).table.isEmpty())
    refuse("the dataset has options for CSV files, and no such file");
}

FitProgress fit(Trainer &trainer, const gradc_dataset *data, const gradc_fit_options &own,
                const gradc_callbacks &told, Ranks &ranks) {
  const FitCallbacks callbacks = callbacksOf(told);
  std::optional<Model> model;
  std::optional<FitData> sets;
  RunFiles files;
  std::optional<Fit> run;
  ranks.together([&] {
    const FitOptions options = optionsOf(own, told);
    sets = {given(data, "data")->samples};
    if (own.eval_data != nullptr)
      sets->evaluation = own.eval_data->samples;
    if (ranks.isFirst()) {
      Destinations destinations = destinationsBeside(*sets, options);
      files.claimAll(destinations, path(own.checkpoint), path(own.metrics), options.plot);
    }
    run.emplace(trainer, model.emplace(trainer.program()), *sets, options, callbacks, ranks);
    requireTable(sets->training, run->hasReadTable());
  });
  run->start();
  return run->run(files).progress;
}

/// Tables are read as the trainer's weights learned them.
OpenData openFor(Trainer &trainer, const Model &model, const Dataset &data, Purpose purpose,
                 const Notes &note) {
  data::DataFiles readers;
  readers.layout = withOptions(layoutOf(trainer), filesOf(data).table);
  adoptLayout(readers, model.manifest(), purpose);
  OpenData open = openData(data, model, readers, purpose, note);
  requireTable(data, readers.hasReadTable());
  if (open.samples->count() == 0)
    refuse("the data has 0 samples");
  return open;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

gradc_status gradc_fit(gradc_trainer *trainer, const gradc_dataset *data,
                       const gradc_fit_options *options, const gradc_callbacks *callbacks,
                       gradc_fit_progress *end) {
  const gradc_fit_options own = orDefault(options);
  const gradc_status status = guard([&] {
    Trainer borrowed = Trainer::borrow(trainer);
    Ranks ranks = own.group == nullptr ? Ranks() : Ranks(*own.group);
    const FitProgress progress = fit(borrowed, data, own, orDefault(callbacks), ranks);
    if (end != nullptr)
      *end = plain(progress);
  });
  if (trainer != nullptr && own.group != nullptr)
    gradc_join_group(trainer, nullptr);
  return status;
}

gradc_status gradc_evaluate(gradc_trainer *trainer, const gradc_dataset *data,
                            const gradc_callbacks *callbacks, gradc_scores *scores) {
  return guard([&] {
    given(scores, "scores");
    Trainer borrowed = Trainer::borrow(trainer);
    const Model model(borrowed.program());
    if (model.losses().empty())
      refuse("the model has no loss to evaluate: compile it with --loss");
    const FitCallbacks told = callbacksOf(orDefault(callbacks));
    const Dataset &samples = given(data, "data")->samples;
    Batches all(openFor(borrowed, model, samples, Purpose::Other, told.note).samples, std::nullopt);
    const auto evaluation = evaluate(borrowed, model, all, told.shouldStop);
    if (!evaluation)
      rt::fail(GRADC_INVALID_STATE, "the evaluation was stopped");
    if (!evaluation->hasValidLabel)
      refuse("the data has no valid label, so there is no loss");
    *scores = plain(*evaluation);
  });
}

gradc_status gradc_standardize(gradc_trainer *trainer, const gradc_dataset *data,
                               const gradc_callbacks *callbacks) {
  return guard([&] {
    Trainer borrowed = Trainer::borrow(trainer);
    const Model model(borrowed.program());
    if (!standardizes(model.program()))
      refuse("the model has no scaling to fit: compile it with --standardize");
    const Notes note = callbacksOf(orDefault(callbacks)).note;
    const Dataset &samples = given(data, "data")->samples;
    Batches all(openFor(borrowed, model, samples, Purpose::Training, note).samples, std::nullopt);
    all.requireUsable("data", note);
    fitStandardization(borrowed, model, all);
  });
}

gradc_status gradc_load_onnxruntime(gradc_trainer *trainer, const char *path, unsigned flags,
                                    const gradc_callbacks *callbacks) {
  return guard([&] {
    Trainer borrowed = Trainer::borrow(trainer);
    requireOrtCheckpoint(given(path, "path"));
    loadWeights(borrowed, path, callbacksOf(orDefault(callbacks)).note,
                (flags & GRADC_WITHOUT_OPTIMIZER) != 0 ? OrtOptimizer::Drop : OrtOptimizer::Keep);
  });
}

// NOLINTEND(readability-identifier-naming)
