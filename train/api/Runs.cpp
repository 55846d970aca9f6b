// The C API's calls that take a trainer.
#include "support/Validation.h"
#include "train/api/Boundary.h"
#include "train/evaluate/WholeData.h"
#include "train/files/LoadWeights.h"
#include "train/fit/Fit.h"
#include "train/fit/Standardization.h"
#include "train/weights/ReadWeights.h"
#include "train/weights/WriteWeights.h"

#include <cmath>

using namespace gradc;
using namespace gradc::train;

namespace {

using Purpose = data::DataFiles::Purpose;

gradc_scores plain(const Evaluation &evaluation) {
  return {evaluation.loss,
          evaluation.accuracy.value_or(NAN),
          evaluation.meanAbsoluteError.value_or(NAN),
          evaluation.r2.value_or(NAN),
          evaluation.f1.value_or(NAN),
          evaluation.perplexity.value_or(NAN)};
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
  rt::requireBelow("warmup_share", own.warmup_share, 1);
  if (own.epochs != 0 && own.steps != 0)
    refuse("give epochs or steps, not both");
  if (own.eval_data != nullptr && own.eval_split != 0)
    refuse("give eval_data or eval_split, not both");
  if (own.resume != 0 && own.checkpoint == nullptr)
    refuse("resume needs a checkpoint to go on from");
  if (own.resume != 0 && (own.checkpoint_flags & GRADC_WITHOUT_OPTIMIZER) != 0)
    refuse("resume needs the optimizer's state in the checkpoint");
  const bool resumes = own.resume != 0 && std::filesystem::exists(rt::pathOf(own.checkpoint));
  return {.batchSize = count("batch_size", own.batch_size),
          .accumulate = count("accumulate", own.accumulate),
          .epochs = count("epochs", own.epochs),
          .steps = count("steps", own.steps),
          .evaluationSplit = unlessZero(own.eval_split),
          .keepsOrder = own.no_shuffle != 0,
          .allowsCopiedLabels = own.allow_copied_labels != 0,
          .augmentation =
              own.augment == 0
                  ? std::nullopt
                  : std::optional(data::Augmentation{(own.augment & GRADC_AUGMENT_FLIP) != 0,
                                                     (own.augment & GRADC_AUGMENT_CROP) != 0}),
          .evaluationEvery = count("eval_every", own.eval_every),
          .patience = count("early_stop", own.early_stop),
          .learningRate = unlessZero(own.learning_rate),
          .warmupShare = unlessZero(own.warmup_share),
          .configure =
              [callbacks](gradc_settings &settings) {
                if (callbacks.configure != nullptr)
                  callbacks.configure(callbacks.context, &settings);
              },
          .init = own.init == nullptr ? std::nullopt : std::optional(weightsFileIn(own.init)),
          .resume = resumes ? path(own.checkpoint) : std::nullopt,
          .best = path(own.best),
          .plot = path(own.plot),
          .checkpointEvery = count("checkpoint_every", own.checkpoint_every),
          .checkpointFlags = own.checkpoint_flags,
          .featureBytes = own.feature_cache_bytes == 0
                              ? FeatureStore::defaultBytes
                              : static_cast<size_t>(std::clamp<int64_t>(own.feature_cache_bytes, 0,
                                                                        rt::addressableBytes))};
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
      files.claimAll(destinations,
                     {path(own.checkpoint), options.best, path(own.metrics), options.plot});
    }
    run.emplace(trainer, model.emplace(trainer.program()), *sets, options, callbacks, ranks);
    requireTable(sets->training, run->hasReadTable());
  });
  run->start();
  return run->run(files).progress;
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
    const gradc_callbacks own = orDefault(callbacks);
    const FitCallbacks told = callbacksOf(own);
    const OpenData open =
        openFor(borrowed, model, given(data, "data")->samples, Purpose::Other, told.note);
    const Evaluation evaluation = evaluateAll(borrowed, model, open, told.shouldStop);
    *scores = plain(evaluation);
    for (const auto &[index, counts] : evaluation.classes) {
      const gradc_class_scores row{static_cast<int64_t>(index),
                                   index < open.classes.size() ? open.classes[index].c_str()
                                                               : nullptr,
                                   std::llround(counts.labelled),
                                   counts.precision(),
                                   counts.recall(),
                                   counts.f1()};
      if (own.on_class != nullptr)
        own.on_class(own.context, &row);
    }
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

gradc_status gradc_export_weights(gradc_trainer *trainer, const char *initial, const char *path,
                                  const gradc_weights_options *options,
                                  const gradc_callbacks *callbacks) {
  return guard([&] {
    const Trainer borrowed = Trainer::borrow(trainer);
    const gradc_weights_options own = orDefault(options);
    (own.format == GRADC_PEFT_ADAPTER ? writePeftAdapter : writeStateDict)(
        borrowed, Model(borrowed.program()),
        {given(path, "path"), given(initial, "initial"),
         own.base == nullptr ? "" : weightsFileIn(own.base),
         own.strip_prefix == nullptr ? "" : own.strip_prefix},
        {}, callbacksOf(orDefault(callbacks)).note);
  });
}

gradc_status gradc_load_weights(gradc_trainer *trainer, const char *path,
                                const gradc_callbacks *callbacks) {
  return guard([&] {
    Trainer borrowed = Trainer::borrow(trainer);
    loadWeights(borrowed, Model(borrowed.program()), weightsFileIn(given(path, "path")),
                callbacksOf(orDefault(callbacks)).note);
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
