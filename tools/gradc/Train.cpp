#include "support/Hash.h"
#include "tools/gradc/Compilation.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/CopiedLabels.h"
#include "tools/gradc/DataCheck.h"
#include "tools/gradc/DataShapes.h"
#include "tools/gradc/LoadWeights.h"
#include "tools/gradc/Standardization.h"
#include "tools/gradc/Summary.h"
#include "tools/gradc/TableFlags.h"
#include "tools/gradc/Toolchain.h"
#include "tools/gradc/TrainFlags.h"
#include "tools/gradc/TrainSettings.h"
#include "tools/gradc/TrainingRun.h"

#include <gradc/abi.h>
#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

using Purpose = data::DataFiles::Purpose;

void checkUsage(const Arguments &arguments) {
  arguments.required("data");
  for (const auto &[first, second] : {std::pair("epochs", "steps"), {"eval-data", "eval-split"}})
    if (arguments.has(first) && arguments.has(second))
      throw UsageError("give --", first, " or --", second, ", not both");
  lrScales(arguments);
  if (arguments.real("eval-split").value_or(0) >= 1)
    throw UsageError("--eval-split takes a fraction below 1");
}

/// Finds out now, and not after hours, if a result cannot be written or would replace something.
RunFiles claimFiles(const Arguments &arguments) {
  Destinations destinations;
  destinations.read({arguments.operand});
  for (const char *flag : {"data", "eval-data", "init", "const"})
    destinations.read(arguments.all(flag));
  const std::filesystem::path operand = arguments.operand;
  if (std::filesystem::is_directory(operand))
    destinations.readCompiled(CompiledFolder(operand, arguments.text("name")).file(""));
  else if (const auto folder = arguments.text("o"))
    destinations.addCompiled(std::filesystem::path(*folder) /
                             arguments.text("name").value_or("model"));

  RunFiles files;
  if (const auto path = arguments.text("checkpoint"))
    files.claimCheckpoint(destinations, *path);
  if (const auto path = arguments.text("metrics"))
    files.claimMetrics(destinations, *path);
  if (const auto path = arguments.text("plot"))
    destinations.add(*path, FileKind::Plot);
  if (!arguments.has("checkpoint"))
    files.claimCheckpointNear(destinations, defaultCheckpoint(operand));
  return files;
}

/// Tables are read as they were for the checkpoint that the run starts from. Weights from --init
/// may also be meant for other columns or classes.
data::DataFiles prepareFiles(const Arguments &arguments) {
  data::DataFiles files;
  files.layout = withFlags(
      layoutIn(arguments.text(arguments.has("resume") ? "checkpoint" : "init")), arguments);
  if (arguments.has("init") && !arguments.has("resume"))
    files.fallback = withFlags({}, arguments);
  return files;
}

/// What is left may change the compiled model. A flag that is missing here costs only time.
Arguments withoutRunFlags(Arguments arguments) {
  for (const FlagGroup &group : {folderFlags(), dataFlags(), tableFlags(), updateFlags(),
                                 adamFlags(), sgdFlags(), fileFlags(), checkpointFlags()})
    for (const Flag &flag : group.flags)
      arguments.values.erase(flag.name);
  return arguments;
}

CompiledFolder openOrCompile(const Arguments &arguments, const RunRecord &resumed,
                             const data::DataFiles &files, std::optional<int64_t> batchSize,
                             std::optional<Compilation> &compilation) {
  if (std::filesystem::is_directory(arguments.operand)) {
    CompiledFolder folder(arguments.operand, arguments.text("name"));
    Arguments others = arguments;
    if (others.values.erase("standardize") != 0 && !standardizes(folder.program()))
      refuse("--standardize: '", arguments.operand,
             "' was compiled without it: give it to 'gradc compile' too");
    for (const FlagGroup &group : {importFlags(), lossFlags(), targetFlags(), keepFlag()})
      others.forbid(group, "is for a model, and this is a compiled folder");
    return folder;
  }
  CompileOptions options = compileOptions(arguments);
  if (options.training.optimizer.empty() && arguments.has("resume"))
    options.training.optimizer = resumed.optimizer;
  if (options.training.optimizer.empty() && arguments.has("init"))
    options.training.optimizer = optimizerToContinue(arguments.required("init"));
  const auto start = arguments.text(arguments.has("resume") ? "checkpoint" : "init");
  std::vector<std::string> inferred;
  try {
    inferred = inferFromData(arguments.operand, files,
                             {arguments.all("data"), arguments.all("eval-data"), batchSize,
                              start ? tensorsIn(*start) : std::set<std::string>()},
                             options);
  } catch (const rt::Failure &) {
    for (const std::string &text : files.describeUnused()) // They may be what is missing.
      note(text);
    throw;
  }
  for (const std::string &flag : inferred)
    note("using ", flag);
  return CompiledFolder(compilation.emplace(withoutRunFlags(arguments), options, inferred).path(),
                        options.name);
}

DataSet openData(const CompiledFolder &folder, data::DataFiles &files,
                 const std::vector<std::string> &sources, Purpose purpose) {
  const auto inputs = folder.inputs();

  const data::Arrays arrays = files.open(sources, inputs, purpose);
  files.refuseMisspelt(inputs, arrays);
  for (const auto &texts : {files.notes, files.describeUnused()})
    for (const std::string &text : texts)
      note(text);
  for (const data::InputSpec &input : inputs)
    if (!arrays.contains(input.name) && !input.optional)
      refuse("the loss needs '", input.name, "': add a tensor of that name, or give ", input.name,
             "=FILE", files.hasReadTable() ? ", or a column of the table to --label-column" : "");
  auto samples = std::make_shared<data::Samples>(inputs, arrays, folder.whyWhole());
  samples->splitIntoBatches();
  return {arrays, std::move(samples)};
}

/// Returns the part of the training data that is held out.
double divideData(const Arguments &arguments, const RunRecord &resumed,
                  const std::optional<DataSet> &heldOut, TrainingLoop &loop) {
  const double split =
      arguments.real("eval-split").value_or(resumed.earlier<double>("eval-split").value_or(0));
  if (split > 0 && split < 1)
    loop.evaluation = loop.training.splitOff(split).unshared();
  if (heldOut)
    loop.evaluation.emplace(heldOut->samples, loop.training.unshared().size());
  if (loop.folder.hasBatchStatistics())
    loop.training.avoidTinyBatches();
  if (std::min(loop.training.size() / loop.ranks.size(), loop.training.sampleCount()) < 2 &&
      loop.folder.manifest().value("needs_two_samples", false))
    refuse("BatchNorm learns nothing from batches of one sample: give each process a --batch-size "
           "of 2 or more, or compile with --batch-norm frozen");
  loop.training.requireUsable("training data");
  if (loop.evaluation && loop.evaluation->sampleCount() == 0)
    refuse("the evaluation data has 0 samples");
  return split;
}

Trainer makeTrainer(const Arguments &arguments, const CompiledFolder &folder,
                    const gradc_options &options) {
  Trainer trainer = folder.makeTrainer(options);
  if (folder.losses().empty() || trainer.program()->optimizer == GRADC_ABI_OPTIMIZER_NONE)
    refuse("the model cannot train by itself: compile it with --loss and an optimizer");
  if (const auto path = arguments.text("init"))
    loadWeights(trainer, *path, OrtOptimizer::Keep);
  if (arguments.has("resume"))
    trainer.load(arguments.required("checkpoint"));
  return trainer;
}

/// An epoch may have ended in a rest that other batches, or an older gradc, made a step of.
void settlePosition(const TrainingLoop &loop) {
  gradc_progress progress = loop.trainer.progress();
  if (progress.sample >= loop.training.sampleCount())
    refuse("the checkpoint's position is past the end of the data: start from it with --init");
  if (loop.training.countFrom(progress.sample) != 0)
    return;
  ++progress.epoch;
  progress.sample = 0;
  loop.trainer.setProgress(progress);
}

/// Weights from a checkpoint or an export are right only with the scaling that they were trained
/// with.
void chooseScaling(const Arguments &arguments, TrainingLoop &loop) {
  if (!standardizes(loop.folder.program()))
    return;
  if (arguments.has("init") || arguments.has("resume")) {
    note("standardizing as the checkpoint does");
  } else if (hasFittedStatistics(loop.trainer)) {
    note("standardizing as the model does");
  } else {
    Batches all = loop.training.unshared();
    fitStandardization(loop.trainer, loop.folder, all);
    note("standardizing by ", counted(loop.training.sampleCount(), "training sample"));
  }
  loop.lossScale = lossScaleOf(loop.trainer, loop.folder);
}

void checkAllData(const DataSet &training, const std::optional<DataSet> &heldOut,
                  TrainingLoop &loop) {
  checkData(loop.trainer, loop.folder, training, loop.training.size(), "training data");
  if (heldOut)
    checkData(loop.trainer, loop.folder, *heldOut, loop.training.size(), "evaluation data");
  requireValidLabel(loop.folder, loop.training, "training data");
  if (loop.evaluation)
    requireValidLabel(loop.folder, *loop.evaluation, "evaluation data");
}

void joinRanks(const TrainingLoop &loop, const Json &fingerprints) {
  const auto fingerprint = static_cast<int64_t>(rt::Hash().add(dump(fingerprints)).value() >> 1);
  for (const auto &[what, value] : {std::pair("number of samples", loop.training.sampleCount()),
                                    {"batch size", loop.training.size()},
                                    {"number of steps", loop.totalSteps},
                                    {"number of batches in a step", loop.accumulate},
                                    {"fingerprint of the data", fingerprint}})
    loop.ranks.requireSame(value, what);
  loop.ranks.join(loop.trainer, loop.folder.lossIsSum());
}

void announce(const TrainingLoop &loop, const gradc_memory &memory) {
  noteTrainingSetup(loop.folder, memory);
  note(counted(loop.training.sampleCount(), "sample"), " in batches of ", loop.training.size(),
       loop.ranks.size() == 1 ? "" : concat(" over ", loop.ranks.size(), " ranks"), ", ",
       counted(loop.totalSteps, "step"),
       loop.stepsDone() == 0 ? "" : concat(" (", loop.stepsDone(), " done)"),
       loop.evaluation ? concat("; ", loop.evaluation->sampleCount(), " more to evaluate on") : "");
}

void train(const Arguments &arguments, Ranks &ranks, const RunFiles &runFiles) {
  const RunRecord resumed =
      arguments.has("resume") ? RunRecord(arguments.required("checkpoint")) : RunRecord();
  const auto givenOrEarlier = [&](const std::string &flag) {
    return arguments.has(flag) ? arguments.integer(flag, 1) : resumed.earlier(flag);
  };
  const auto batchSize = givenOrEarlier("batch-size");

  data::DataFiles files = prepareFiles(arguments);
  std::optional<Compilation> compilation;
  const auto part = batchSize ? std::optional(((*batchSize - 1) / ranks.size()) + 1) : std::nullopt;
  const CompiledFolder folder = openOrCompile(arguments, resumed, files, part, compilation);
  resumed.requireSameModel(folder);
  gradc_options options = trainerOptions(arguments);
  if (options.threads == 0)
    options.threads = ranks.defaultThreads();
  if (!arguments.has("device") && rt::Program(folder.program()).deviceCode() != nullptr)
    options.device = ranks.defaultDevice();
  options.accumulated_steps =
      static_cast<int>(std::clamp<int64_t>(givenOrEarlier("accumulate").value_or(1), 1, INT32_MAX));
  Trainer trainer = makeTrainer(arguments, folder, options);
  compilation.reset();

  adoptLayout(files, folder.manifest(), Purpose::Training);
  const DataSet training = openData(folder, files, arguments.all("data"), Purpose::Training);
  if (!arguments.has("allow-copied-labels"))
    refuseCopiedLabels(folder.losses(), folder.inputs(), training.arrays);
  std::optional<DataSet> heldOut;
  if (arguments.has("eval-data"))
    heldOut = openData(folder, files, arguments.all("eval-data"), Purpose::Other);
  if (!files.hasReadTable())
    arguments.forbid(tableFlags(),
                     "is for CSV files, and the data has none; labels=FILE:TENSOR picks a tensor");
  const data::TableLayout layout = std::exchange(files, {}).layout;

  TrainingLoop loop{.trainer = trainer,
                    .folder = folder,
                    .ranks = ranks,
                    .training = {training.samples, batchSize, ranks.size()},
                    .accumulate = options.accumulated_steps};
  const double split = divideData(arguments, resumed, heldOut, loop);
  const Json fingerprints = fingerprintsOf(training.arrays);
  resumed.requireSameData(fingerprints, loop.training.sampleCount());
  const bool isPartial = arguments.has("trainable-only") || resumed.earlier("trainable-only") == 1;

  const auto setUp = [&] {
    settlePosition(loop);
    remember(trainer, layout);
    recordModelAndData(trainer, folder, fingerprints, loop.training.sampleCount());
    record(trainer, "eval-split", split);
    record(trainer, "batch-size", loop.training.size());
    record(trainer, "trainable-only", int64_t{isPartial ? 1 : 0});
    chooseScaling(arguments, loop);
    chooseSteps(arguments, resumed, loop);
    applySettings(arguments, loop);
    return chooseRates(arguments, resumed, loop);
  };
  const std::string rates = setUp();
  checkAllData(training, heldOut, loop);
  joinRanks(loop, fingerprints);
  announce(loop, memoryNeeded(trainer.program(), options));
  note("learning rate: ", rates);
  if (!arguments.has("checkpoint") && loop.stepsDone() < loop.totalSteps)
    note("saving to '", runFiles.checkpoint, "', since there is no --checkpoint");

  const auto restart = [&] {
    trainer = makeTrainer(arguments, folder, options);
    loop.training.putInOrder();
    setUp();
  };
  runToEnd(loop, runFiles,
           {.resumes = arguments.has("resume"),
            .plot = arguments.text("plot"),
            .checkpointEvery = arguments.integer("checkpoint-every", 1),
            .checkpointFlags = (isPartial ? GRADC_TRAINABLE_ONLY : 0U) |
                               (arguments.has("no-optimizer-state") ? GRADC_WITHOUT_OPTIMIZER : 0U),
            .restart = restart});
}

void run(const Arguments &given) {
  checkUsage(given);
  Arguments arguments = given;
  if (arguments.has("resume") && !arguments.has("checkpoint"))
    arguments.values["checkpoint"] = {defaultCheckpoint(arguments.operand)};
  // Handing over to the compiler starts this process afresh, which MPI would not survive.
  if (!std::filesystem::is_directory(arguments.operand))
    requireCompiler();
  Ranks ranks;
  train(arguments, ranks, ranks.isFirst() ? claimFiles(arguments) : RunFiles());
}

} // namespace

Command trainCommand() {
  return {"train",
          "DIR|MODEL.onnx --data FILE",
          "Train a compiled folder, or compile a model for the data and train it",
          "gradc train net.onnx --loss cross-entropy --data train.npz --epochs 3 "
          "--checkpoint tuned.safetensors",
          {folderFlags(), dataFlags(), tableFlags(), updateFlags(), adamFlags(), sgdFlags(),
           fileFlags(), keepFlag(), checkpointFlags(), importFlags(), lossFlags(), targetFlags()},
          run};
}

} // namespace gradc::cli
