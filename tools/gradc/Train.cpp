#include "tools/folder/Compilation.h"
#include "tools/folder/DataShapes.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/CompilerProcess.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Interrupts.h"
#include "tools/gradc/MpiRanks.h"
#include "tools/gradc/ProgressBar.h"
#include "tools/gradc/TableFlags.h"
#include "tools/gradc/Toolchain.h"
#include "tools/gradc/TrainFlags.h"
#include "tools/report/Summary.h"
#include "train/files/LoadWeights.h"
#include "train/fit/Standardization.h"

#include <gradc/abi.h>

namespace gradc::cli {
namespace {

/// Finds out now, and not after hours, if a result cannot be written or would replace something.
RunFiles claimFiles(const TrainRequest &request) {
  Destinations destinations = destinationsBeside(request.data, request.fit);
  destinations.read({request.source});
  destinations.read(request.constantFiles);
  if (!request.compile)
    destinations.readCompiled(CompiledFolder(request.source, request.name).file(""));
  else if (request.keptFolder)
    destinations.addCompiled(std::filesystem::path(*request.keptFolder) / request.compile->name);

  RunFiles files;
  files.claimAll(destinations,
                 {request.checkpoint, request.fit.best, request.metrics, request.fit.plot});
  if (!request.checkpoint)
    files.claimCheckpointNear(destinations, defaultCheckpoint(request.source));
  return files;
}

CompiledFolder openFolder(const TrainRequest &request) {
  CompiledFolder folder(request.source, request.name);
  if (request.standardizes && !standardizes(folder.program()))
    refuse("--standardize: '", request.source,
           "' was compiled without it: give it to 'gradc compile' too");
  return folder;
}

/// `readers` keep the tables that had to be parsed for it.
CompiledFolder compileForData(const TrainRequest &request, const RunRecord &resumed, int64_t ranks,
                              data::DataFiles &readers, std::optional<Compilation> &compilation) {
  const FitOptions &fit = request.fit;
  CompileOptions options = *request.compile;
  if (options.training.optimizer.empty() && fit.resume)
    options.training.optimizer = resumed.optimizer;
  if (options.training.optimizer.empty() && fit.init)
    options.training.optimizer = optimizerToContinue(*fit.init);
  const auto start = fit.resume ? fit.resume : fit.init;
  const DataInFiles data = filesOf(request.data.training);
  startFromLayout(readers, layoutIn(start), data.table, fit.resume.has_value());
  readers.pictureOptions = data.pictures;
  const auto batchSize = resumed.batchSize(fit);
  const auto part = batchSize ? std::optional(((*batchSize - 1) / ranks) + 1) : std::nullopt;
  TrainingData given{data.sources, request.data.evaluationSources(), part,
                     start ? tensorsIn(*start) : std::set<std::string>()};
  const auto complete = [&](CompileOptions &own) {
    try {
      return inferFromData(request.source, readers, given, own, printedNotes);
    } catch (const rt::Failure &) {
      for (const std::string &text : readers.describeUnused()) // They may be what is missing.
        note(text);
      throw;
    }
  };
  const auto compileWith = [&](const CompileOptions &own, std::span<const std::string> flags) {
    for (const std::string &flag : flags)
      note("using ", flag);
    noteCompilation(compilation.emplace(request.source, own, request.keptFolder));
  };
  CompileOptions ranged = options;
  const std::vector<std::string> inferred = complete(ranged);
  try {
    compileWith(ranged, inferred);
  } catch (const std::exception &) {
    // Some exports hold only for the length that they were made with.
    given.rangesLengths = false;
    const std::vector<std::string> fixed = complete(options);
    if (fixed == inferred)
      throw;
    note("the model does not compile for other lengths than the data has");
    compileWith(options, fixed);
  }
  return CompiledFolder(compilation->path(), options.name);
}

gradc_options optionsOfRank(const TrainRequest &request, const RunRecord &resumed,
                            const MpiRanks &ranks, const Model &model) {
  gradc_options options = request.trainer;
  if (options.threads == 0)
    options.threads = ranks.defaultThreads();
  if (!request.namesDevice && model.program()->device_code != nullptr)
    options.device = ranks.defaultDevice();
  options.accumulated_steps = resumed.accumulate(request.fit);
  return options;
}

void forbidOtherOptimizer(const TrainRequest &request, const gradc_program &program) {
  const bool isSgd = program.optimizer == GRADC_ABI_OPTIMIZER_SGD;
  if (const auto &flag = isSgd ? request.adamFlag : request.sgdFlag)
    throw UsageError(*flag, isSgd ? " is for AdamW" : " is for --optimizer sgd");
}

/// Shows a run on the console.
class Display {
public:
  FitCallbacks callbacks() {
    return {.note = {[this](const std::string &text) { say(text); }},
            .onStep = [this](const FitProgress &now) { bar->update(now.step, now.loss); },
            .onEpoch = [this](const FitProgress &now) { endEpoch(now); },
            .shouldStop = isInterrupted};
  }

  void begin(const FitProgress &start) { bar.emplace(start.step, start.totalSteps); }

  void end(const FitOutcome &outcome) {
    bar.reset();
    if (outcome.progress.step < outcome.progress.totalSteps || outcome.lacksEvaluation)
      refuse("interrupted after step ", outcome.progress.step, outcome.whatIsSaved);
    if (outcome.savedAs)
      note("saved '", *outcome.savedAs, "'");
    print(counted(outcome.progress.step, "step"), summary);
  }

private:
  void say(const std::string &text) {
    if (bar)
      bar->clear();
    note(text);
  }

  void endEpoch(const FitProgress &now) {
    summary = "  loss " + significant(now.loss);
    if (now.evaluation)
      summary += "  " + now.evaluation->text("eval ");
    if (now.trainingScores)
      summary += now.trainingScores->scoresText("train ");
    say(now.endsEpoch ? concat("epoch ", now.epoch, summary) : concat("step ", now.step, summary));
  }

  std::optional<ProgressBar> bar;
  std::string summary;
};

bool compilesApart(const TrainRequest &request) {
  return request.compile && request.compile->training.memoryBudget;
}

void trainOn(MpiRanks &ranks, const TrainRequest &request) {
  const RunFiles files = ranks.isFirst() ? claimFiles(request) : RunFiles();
  const RunRecord resumed(request.fit.resume);
  data::DataFiles readers;
  std::optional<Compilation> compilation;
  std::optional<CompilerProcess> compiler;
  const CompiledFolder folder =
      compilesApart(request)
          ? CompiledFolder(compiler.emplace(ranks.size()).folder, request.compile->name)
      : request.compile ? compileForData(request, resumed, ranks.size(), readers, compilation)
                        : openFolder(request);
  const gradc_options options = optionsOfRank(request, resumed, ranks, folder);
  Trainer trainer = folder.makeTrainer(options);
  compilation.reset();
  compiler.reset();
  forbidOtherOptimizer(request, *trainer.program());

  FitOptions fitOptions = request.fit;
  fitOptions.remakeTrainer = [&] { trainer = folder.makeTrainer(options); };
  Display display;
  const FitCallbacks callbacks = display.callbacks();
  Fit fit(trainer, folder, request.data, fitOptions, callbacks, ranks, std::move(readers));
  if (!fit.hasReadTable())
    forbid(filesOf(request.data.training).table,
           "is for CSV files, and the data has none; labels=FILE:TENSOR picks a tensor");
  note(describeTrainingSetup(folder, memoryNeeded(trainer.program(), options)));
  const FitProgress start = fit.start();
  if (!request.checkpoint && start.step < start.totalSteps)
    note("saving to '", files.checkpoint, "', since there is no --checkpoint");

  display.begin(start);
  catchInterrupts();
  display.end(fit.run(files));
}

void run(const Arguments &arguments) {
  const TrainRequest request = parseTrainFlags(arguments);
  if (const std::optional<int64_t> ranks = CompilerProcess::ranksOfParent()) {
    requireCompiler();
    data::DataFiles readers;
    std::optional<Compilation> compilation;
    compileForData(request, RunRecord(request.fit.resume), *ranks, readers, compilation);
    return CompilerProcess::deliver(compilation->path());
  }
  // Handing over to the compiler starts this process afresh, which MPI would not survive.
  if (request.compile && !compilesApart(request))
    requireCompiler();
  MpiRanks ranks;
  trainOn(ranks, request);
}

} // namespace

Command trainCommand() {
  return {"train",
          "DIR|MODEL.onnx --data FILE",
          "Train a compiled folder, or compile a model for the data and train it",
          "gradc train net.onnx --loss cross-entropy --data train.npz --epochs 3 "
          "--checkpoint tuned.safetensors",
          trainFlags(),
          run};
}

} // namespace gradc::cli
