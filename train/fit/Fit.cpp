#include "train/fit/Fit.h"

#include "support/Hash.h"
#include "train/data/pictures/Pictures.h"
#include "train/feed/CopiedLabels.h"
#include "train/feed/DataCheck.h"
#include "train/files/LoadWeights.h"
#include "train/files/UserCache.h"
#include "train/fit/BestSoFar.h"
#include "train/fit/Standardization.h"
#include "train/fit/TrainSettings.h"
#include "train/fit/TrainingRun.h"

#include <gradc/abi.h>
#include <nlohmann/json.hpp>

namespace gradc::train {
namespace {

using Purpose = data::DataFiles::Purpose;

void checkAllData(const OpenData &training, const std::optional<OpenData> &heldOut,
                  TrainingLoop &loop) {
  checkData(loop.trainer, loop.model, training, loop.training.size(), "training data");
  if (heldOut)
    checkData(loop.trainer, loop.model, *heldOut, loop.training.size(), "evaluation data");
  requireValidLabel(loop.model, loop.training, "training data");
  if (loop.evaluation)
    requireValidLabel(loop.model, *loop.evaluation, "evaluation data");
}

/// `--batch-size` counts rows.
std::optional<int64_t> samplesAmong(std::optional<int64_t> rows, const data::Samples &samples) {
  if (rows && *rows % samples.rowsOfSample() != 0)
    refuse("--batch-size counts rows, of which each pair has two, so it cannot be ", *rows);
  return rows ? std::optional(*rows / samples.rowsOfSample()) : std::nullopt;
}

} // namespace

Destinations destinationsBeside(const FitData &data, const FitOptions &options) {
  Destinations destinations;
  destinations.read(filesOf(data.training).sources);
  destinations.read(data.evaluationSources());
  destinations.read({options.init.value_or("")});
  return destinations;
}

Fit::Fit(Trainer &trainer, const Model &model, const FitData &data, const FitOptions &given,
         const FitCallbacks &callbacks, Ranks &ranks, data::DataFiles readers)
    : trainer(trainer), model(model), data(data), callbacks(callbacks), note(callbacks.note),
      resumed(given.resume), options(given) {
  resumed.requireSameModel(model);
  if (model.losses().empty() || trainer.program()->optimizer == GRADC_ABI_OPTIMIZER_NONE)
    refuse("the model cannot train by itself: compile it with --loss and an optimizer");
  if (!options.evaluationSplit)
    options.evaluationSplit = resumed.earlier<double>("eval-split").value_or(0);
  if (resumed.earlier("trainable-only") == 1)
    options.checkpointFlags |= GRADC_TRAINABLE_ONLY;
  loadStart();

  startFromLayout(readers, layoutOf(trainer), filesOf(data.training).table,
                  options.resume.has_value());
  adoptLayout(readers, model.manifest(), Purpose::Training);
  const OpenData training = openData(data.training, model, readers, Purpose::Training, note);
  if (!options.allowsCopiedLabels)
    refuseCopiedLabels(model.losses(), model.inputs(), training.arrays);
  std::optional<OpenData> heldOut;
  if (data.evaluation)
    heldOut = openData(*data.evaluation, model, readers, Purpose::Other, note);
  readTable = readers.hasReadTable();
  layout = std::exchange(readers, {}).layout;

  loop.emplace(TrainingLoop{
      .trainer = trainer,
      .model = model,
      .ranks = ranks,
      .training = {training.samples, samplesAmong(resumed.batchSize(options), *training.samples),
                   ranks.size()},
      .accumulate = resumed.accumulate(options)});
  divideData(heldOut);
  chooseAugmentation(training.arrays);
  fingerprints = std::make_shared<Json>(fingerprintsOf(training.arrays));
  resumed.requireSameData(*fingerprints, loop->training.sampleCount());
  setUp();
  checkAllData(training, heldOut, *loop);
}

void Fit::loadStart() {
  if (options.init)
    loadWeights(trainer, model, *options.init, note, OrtOptimizer::Keep);
  if (options.resume)
    trainer.load(*options.resume);
  trainer.zeroGrad();
}

void Fit::divideData(const std::optional<OpenData> &heldOut) {
  Batches &training = loop->training;
  if (const double split = *options.evaluationSplit; split > 0 && split < 1)
    loop->evaluation = training.splitOff(split).unshared();
  if (heldOut)
    loop->evaluation.emplace(heldOut->samples, training.unshared().size());
  loop->evaluationIsDue =
      loop->evaluation && loop->ranks.isFirst() && resumed.earlier("evaluation-due") == 1;
  if (model.hasBatchStatistics())
    training.avoidTinyBatches();
  if (std::min(training.size() / loop->ranks.size(), training.sampleCount()) < 2 &&
      model.manifest().value("needs_two_samples", false))
    refuse("BatchNorm learns nothing from batches of one sample: give each process a --batch-size "
           "of 2 or more, or compile with --batch-norm frozen");
  training.requireUsable("training data", note);
  if (loop->evaluation && loop->evaluation->sampleCount() == 0)
    refuse("the evaluation data has 0 samples");
  if (!loop->evaluation && (options.best || options.patience || options.evaluationEvery))
    refuse(
        "--best, --early-stop and --eval-every need evaluations: give --eval-data or --eval-split");
  // Features have one length. That must not depend on whether they are kept, since bits would.
  if (model.manifest().contains("cached") && ignoresPadding()) {
    training.keepOneLength();
    if (loop->evaluation)
      loop->evaluation->keepOneLength();
  }
}

bool Fit::ignoresPadding() const {
  return model.manifest().contains("skipped") && !model.manifest().contains("why_not_skipped");
}

void Fit::chooseAugmentation(const data::Arrays &arrays) {
  const data::Augmentation kinds = options.augmentation.value_or(data::Augmentation{
      resumed.earlier("augment-flip") == 1, resumed.earlier("augment-crop") == 1});
  options.augmentation = kinds;
  loop->augments = kinds.any();
  if (kinds.any() && !picturesIn(arrays))
    refuse("--augment is for a folder of pictures, and the training data has none");
  for (const auto &[input, array] : arrays)
    if (array.pictures)
      array.pictures->augmentation = kinds;
}

void Fit::setUp() {
  settlePosition();
  remember(trainer, layout);
  recordModelAndData(trainer, model, *fingerprints, loop->training.sampleCount());
  record(trainer, "eval-split", *options.evaluationSplit);
  record(trainer, "batch-size", loop->training.size() * loop->training.source().rowsOfSample());
  record(trainer, "augment-flip", int64_t{options.augmentation->flips ? 1 : 0});
  record(trainer, "augment-crop", int64_t{options.augmentation->crops ? 1 : 0});
  // A file that is new to a resumed run has no best state yet.
  if (!options.resume || (options.best && !std::filesystem::exists(pathOf(*options.best))))
    BestSoFar().keepIn(trainer);
  record(trainer, "evaluation-due", int64_t{0});
  record(trainer, "trainable-only",
         int64_t{(options.checkpointFlags & GRADC_TRAINABLE_ONLY) != 0 ? 1 : 0});
  chooseScaling();
  chooseSteps(options, resumed, *loop);
  rates = chooseSettings(options, resumed, *loop);
}

/// A new run starts a new epoch. A resumed one may have ended its epoch in a rest that other
/// batches, or an older gradc, made a step of.
void Fit::settlePosition() {
  gradc_progress progress = trainer.progress();
  if (options.resume && progress.sample >= loop->training.sampleCount())
    refuse("the checkpoint's position is past the end of the data: start from it with --init");
  if (options.resume ? loop->training.countFrom(progress.sample) != 0 : progress.sample == 0)
    return;
  ++progress.epoch;
  progress.sample = 0;
  trainer.setProgress(progress);
}

/// Weights from a checkpoint or an export are right only with the scaling that they were trained
/// with.
void Fit::chooseScaling() {
  if (!standardizes(model.program()))
    return;
  if (options.init || options.resume) {
    note("standardizing as the checkpoint does");
  } else if (hasFittedStatistics(trainer)) {
    note("standardizing as the model does");
  } else {
    Batches all = loop->training.unshared();
    fitStandardization(trainer, model, all);
    note("standardizing by ", counted(loop->training.sampleCount(), "training sample"));
  }
  loop->lossScale = lossScaleOf(trainer, model);
}

std::string_view Fit::whyNotCached(gradc_phase phase, const Dataset &source,
                                   const Batches &batches) const {
  if (std::holds_alternative<DataFromCallback>(source))
    return "a callback may give a sample differently each time";
  if (phase == GRADC_TRAINING && loop->augments)
    return "the pictures are augmented";
  if (batches.source().differInLength() && !ignoresPadding())
    return "the samples differ in length, and their padding can reach the loss";
  return "";
}

void Fit::planSavings() {
  if (const std::string skipped = model.manifest().value("skipped", ""); !skipped.empty())
    note("skipping ", skipped);
  const std::string cached = model.manifest().value("cached", "");
  if (cached.empty() || options.featureBytes == 0 ||
      loop->totalSteps <= loop->stepsAfter(loop->epochsDone() + 1))
    return;
  const auto store = std::make_shared<FeatureStore>(
      options.featureBytes, model.roomForData() ? 0 : FeatureStore::defaultMemoryBytes);
  size_t bytes = 0;
  const auto cacheOf = [&](gradc_phase phase, const Dataset &source,
                           const Batches &batches) -> std::unique_ptr<FeatureCache> {
    if (const std::string_view why = whyNotCached(phase, source, batches); !why.empty()) {
      if (phase == GRADC_TRAINING)
        note("not caching ", cached, ", since ", why);
      return nullptr;
    }
    auto cache = std::make_unique<FeatureCache>(
        trainer, phase, batches, std::holds_alternative<DataInMemory>(source), store);
    bytes += cache->sampleBytes() * batches.sampleCount();
    return cache->sampleBytes() == 0 ? nullptr : std::move(cache);
  };
  loop->trainingFeatures = cacheOf(GRADC_TRAINING, data.training, loop->training);
  if (loop->evaluation && loop->ranks.isFirst())
    loop->evaluationFeatures = cacheOf(
        GRADC_EVALUATION, data.evaluation ? *data.evaluation : data.training, *loop->evaluation);
  if (bytes == 0)
    return;
  const size_t taken = std::min(bytes, store->limit());
  note("caching ", cached,
       loop->trainingFeatures ? ": " : ", for evaluations: ", byteSize(static_cast<double>(taken)),
       store->memoryBytes == 0      ? " on disk"
       : taken > store->memoryBytes ? ", partly on disk"
                                    : " in memory",
       taken < bytes ? concat(", of the ", byteSize(static_cast<double>(bytes)),
                              " that all samples would take")
                     : "");
}

FitProgress Fit::start() {
  const Ranks &ranks = loop->ranks;
  const Batches &training = loop->training;
  const auto fingerprint = static_cast<int64_t>(rt::Hash().add(dump(*fingerprints)).value() >> 1);
  for (const auto &[what, value] : {std::pair("number of samples", training.sampleCount()),
                                    {"batch size", training.size()},
                                    {"number of steps", loop->totalSteps},
                                    {"number of steps done", loop->stepsDone()},
                                    {"number of batches in a step", loop->accumulate},
                                    {"fingerprint of the data", fingerprint}})
    ranks.requireSame(value, what);
  ranks.join(trainer, model.lossIsSum());

  const int64_t done = loop->stepsDone();
  note(counted(training.sampleCount(), model.takesPairs() ? "pair" : "sample"), " in batches of ",
       training.size(), ranks.size() == 1 ? "" : concat(" over ", ranks.size(), " ranks"), ", ",
       counted(loop->totalSteps, "step"), done == 0 ? "" : concat(" (", done, " done)"),
       loop->evaluation ? concat("; ", loop->evaluation->sampleCount(), " more to evaluate on")
                        : "");
  note("learning rate: ", rates);
  planSavings();
  return {.step = done, .totalSteps = loop->totalSteps, .epoch = loop->epochsDone()};
}

std::shared_ptr<const rt::Scratch> Fit::saveStart() {
  return rt::makeScratch(scratchFolder(), [&](const std::string &path) {
    return gradc_save(trainer.handle(), path.c_str(), GRADC_TRAINABLE_ONLY) == GRADC_OK;
  });
}

FitOutcome Fit::run(const RunFiles &files) {
  std::function<void()> restart;
  if (options.remakeTrainer || options.resume)
    restart = [this] {
      if (options.remakeTrainer)
        options.remakeTrainer();
      loadStart();
      loop->training.putInOrder();
      setUp();
    };
  else if (const auto start = loop->ranks.isFirst() ? saveStart() : nullptr)
    restart = [this, start] {
      trainer.load(start->path);
      loop->training.putInOrder();
    };
  return runToEnd(*loop, files, options, callbacks, restart);
}

} // namespace gradc::train
