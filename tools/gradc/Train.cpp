#include "runtime/CheckpointFormat.h"
#include "tools/gradc/Compilation.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/CopiedLabels.h"
#include "tools/gradc/DataShapes.h"
#include "tools/gradc/LoadWeights.h"
#include "tools/gradc/Standardization.h"
#include "tools/gradc/Summary.h"
#include "tools/gradc/TableFlags.h"
#include "tools/gradc/Toolchain.h"
#include "tools/gradc/TrainingLoop.h"

#include <gradc/abi.h>

namespace gradc::cli {
namespace {

FlagGroup dataFlags() {
  return {"Data",
          {{"data", "[INPUT=]FILE",
            "Tensors named as the inputs, a CSV table, or the file of one input"},
           {"eval-data", "[INPUT=]FILE", "The same, to evaluate on after each epoch"},
           {"eval-split", "FRACTION", "Or hold out this part of --data"},
           {"batch-size", "N",
            "Default: the largest that DIR takes, or 32 for a model. It frees a size that the "
            "export fixed"},
           {"accumulate", "N", "Batches for each update (default: 1)"},
           {"epochs", "N", "Passes over the data, counting a resumed run's (default: 1)"},
           {"steps", "N", "Or updates, counting a resumed run's"},
           {"seed", "N", "For shuffling and dropout (default: 0)"},
           {"no-shuffle", "", "Take the samples in order"}}};
}

FlagGroup updateFlags() {
  return {"Updates",
          {{"lr", "X", "The learning rate (default: 0.001)"},
           {"weight-decay", "X", "Default: 0.01 for adamw, otherwise 0"},
           {"schedule", "NAME", "constant (the default), linear or cosine"},
           {"warmup", "STEPS", "Raise the learning rate from 0 over this many steps"},
           {"clip-norm", "X", "Scale the gradients down to this norm"},
           {"skip-non-finite", "", "Skip an update that is not finite, and do not stop"}}};
}

FlagGroup adamFlags() {
  return {"AdamW",
          {{"beta1", "X", "Default: 0.9"},
           {"beta2", "X", "Default: 0.999"},
           {"epsilon", "X", "Default: 1e-8, or 1e-6 for adamw-ort"},
           {"no-bias-correction", "", "Leave the moments uncorrected"}}};
}

FlagGroup sgdFlags() {
  return {"SGD", {{"momentum", "X", "Default: 0"}, {"nesterov", "", "Use Nesterov's momentum"}}};
}

FlagGroup checkpointFlags() {
  return {"Checkpoints",
          {{"resume", "", "Go on from --checkpoint. Flags that are left out keep their values"},
           {"checkpoint-every", "STEPS", "Default: every minute"},
           {"trainable-only", "", "Leave the frozen parameters out"},
           {"no-optimizer-state", "", "Leave the moments out, which rules out --resume"}}};
}

FlagGroup fileFlags() {
  return {
      "Files",
      {{"checkpoint", "FILE", "Save here, also on Ctrl-C"},
       {"init", "FILE", "Start from the weights in our checkpoint, or go on from ONNX Runtime's"},
       {"metrics", "FILE.jsonl", "Write a line for each step"},
       {"plot", "FILE.svg", "Plot the losses"}}};
}

FlagGroup keepFlag() {
  return {"Files", {{"o", "DIR", "Given a model, keep the compiled folder here"}}};
}

/// What a checkpoint has to know about a run besides the trainer's own settings.
class RunRecord {
public:
  explicit RunRecord(const Arguments &arguments) {
    if (!arguments.has("resume"))
      return;
    const rt::Source source(arguments.required("checkpoint"));
    const auto info = rt::decodeMetadata(rt::Safetensors(source).metadata, source);
    if (!info || !info->optimizer)
      refuse(source.name(), " has no optimizer state to resume from: start from it with --init");
    properties = info->properties;
    optimizer = info->optimizer->name;
  }

  /// The value in the run that is being resumed.
  template <typename T = int64_t>
  std::optional<T> earlier(const std::string &key) const {
    const auto found = properties.find("train." + key);
    const T *value = found == properties.end() ? nullptr : std::get_if<T>(&found->second);
    return value == nullptr ? std::nullopt : std::optional(*value);
  }

  std::optional<int64_t> givenOrEarlier(const Arguments &arguments, const std::string &flag) const {
    return arguments.has(flag) ? arguments.integer(flag, 1) : earlier(flag);
  }

  std::string optimizer;

private:
  rt::Properties properties;
};

void checkUsage(const Arguments &arguments) {
  arguments.required("data");
  for (const auto &[first, second] : {std::pair("epochs", "steps"), {"eval-data", "eval-split"}})
    if (arguments.has(first) && arguments.has(second))
      throw UsageError("give --", first, " or --", second, ", not both");
  if (!arguments.has("checkpoint"))
    arguments.forbid(checkpointFlags(), "needs --checkpoint");
  if (arguments.real("eval-split").value_or(0) >= 1)
    throw UsageError("--eval-split takes a fraction below 1");
}

/// Finds out now, and not after hours, if a result cannot be written or would replace an input.
void checkDestinations(const Arguments &arguments) {
  std::vector<std::string> taken{arguments.operand};
  for (const std::string flag : {"checkpoint", "plot", "metrics"}) {
    const auto path = arguments.text(flag);
    if (!path)
      continue;
    for (const auto &used : {taken, arguments.all("data"), arguments.all("eval-data")})
      requireDistinct(*path, used);
    taken.push_back(*path);
    if (const auto folder = arguments.text("o");
        folder && std::filesystem::weakly_canonical(std::filesystem::absolute(*path)) ==
                      std::filesystem::weakly_canonical(
                          std::filesystem::absolute(*folder) /
                          (arguments.text("name").value_or("model") + ".safetensors")))
      refuse("--", flag, ": compiling writes the initial weights to '", *path,
             "': choose another name");
    if (flag != "metrics")
      const rt::AtomicFile trial(*path);
  }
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

CompiledFolder openOrCompile(const Arguments &arguments, const RunRecord &record,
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
  requireCompiler();
  if (options.training.optimizer.empty() && arguments.has("resume"))
    options.training.optimizer = record.optimizer;
  if (options.training.optimizer.empty() && arguments.has("init"))
    options.training.optimizer = optimizerToContinue(arguments.required("init"));
  const auto start = arguments.text(arguments.has("resume") ? "checkpoint" : "init");
  const std::vector<std::string> inferred =
      inferFromData(arguments.operand, files,
                    {arguments.all("data"), arguments.all("eval-data"), batchSize,
                     start ? tensorsIn(*start) : std::set<std::string>()},
                    options);
  for (const std::string &flag : inferred)
    note("using ", flag);
  return CompiledFolder(compilation.emplace(withoutRunFlags(arguments), options, inferred).path(),
                        options.name);
}

Batches openBatches(const CompiledFolder &folder, data::DataFiles &files,
                    const std::vector<std::string> &sources, data::DataFiles::Purpose purpose,
                    std::optional<int64_t> size, int64_t ranks = 1) {
  const auto inputs = folder.inputs();
  adoptClasses(files.layout, folder.manifest());
  const data::Arrays arrays = files.open(sources, inputs, purpose);
  for (const std::string &text : files.notes)
    note(text);
  for (const data::InputSpec &input : inputs)
    if (!arrays.contains(input.name) && !input.optional)
      refuse("the loss needs '", input.name, "': add a tensor of that name, or give ", input.name,
             "=FILE", files.hasReadTable() ? ", or a column of the table to --label-column" : "");
  if (purpose == data::DataFiles::Purpose::Training)
    warnOfCopiedLabels(folder.losses(), inputs, arrays);
  auto samples = std::make_shared<data::Samples>(inputs, arrays, folder.whyWhole());
  samples->splitIntoBatches();
  return {std::move(samples), size, ranks};
}

void applySettings(const Arguments &arguments, const TrainingLoop &loop) {
  const bool isSgd = loop.trainer.program()->optimizer == GRADC_ABI_OPTIMIZER_SGD;
  arguments.forbid(isSgd ? adamFlags() : sgdFlags(),
                   isSgd ? "is for AdamW" : "is for --optimizer sgd");

  gradc_settings settings = loop.trainer.settings();
  for (const auto &[flag, field] : {std::pair("lr", &settings.learning_rate),
                                    {"weight-decay", &settings.weight_decay},
                                    {"beta1", &settings.beta1},
                                    {"beta2", &settings.beta2},
                                    {"epsilon", &settings.epsilon},
                                    {"momentum", &settings.momentum},
                                    {"clip-norm", &settings.clip_norm}})
    *field = arguments.real(flag).value_or(*field);
  if (const auto schedule = arguments.choice("schedule", {"constant", "linear", "cosine"}))
    settings.schedule = static_cast<gradc_schedule>(*schedule);
  if (const auto seed = arguments.integer("seed", 0))
    settings.seed = *seed;
  settings.warmup_steps = arguments.integer("warmup", 0).value_or(settings.warmup_steps);
  settings.total_steps = std::max<int64_t>(loop.firstStep + loop.totalSteps, 1);
  settings.nesterov |= static_cast<int>(arguments.has("nesterov"));
  settings.bias_correction &= static_cast<int>(!arguments.has("no-bias-correction"));
  settings.skip_non_finite |= static_cast<int>(arguments.has("skip-non-finite"));
  settings.average_batches = static_cast<int>(!loop.folder.lossIsSum());
  loop.trainer.setSettings(settings);
}

void chooseData(const Arguments &arguments, const RunRecord &record, data::DataFiles &files,
                TrainingLoop &loop) {
  const double split =
      arguments.real("eval-split").value_or(record.earlier<double>("eval-split").value_or(0));
  if (split > 0 && split < 1)
    loop.evaluation = loop.training.splitOff(split).unshared();
  if (arguments.has("eval-data"))
    loop.evaluation = openBatches(loop.folder, files, arguments.all("eval-data"),
                                  data::DataFiles::Purpose::Other, loop.training.unshared().size());
  if (!files.hasReadTable())
    arguments.forbid(tableFlags(),
                     "is for CSV files, and the data has none; labels=FILE:TENSOR picks a tensor");
  loop.training.requireUsable("training data");
  if (loop.evaluation)
    loop.evaluation->requireUsable("evaluation data");

  const int64_t samples = loop.training.sampleCount();
  if (const auto before = record.earlier("samples"); before && *before != samples)
    refuse("the checkpoint is part of the way through ", *before, " samples, and this data has ",
           samples, ": to train on other data, start from it with --init");
  if (loop.training.countFrom(loop.trainer.progress().sample) == 0)
    refuse("the checkpoint's position is past the end of the data: start from it with --init");
  remember(loop.trainer, files.layout);
  loop.trainer.setProperty("train.eval-split", split);
  loop.trainer.setProperty("train.samples", samples);
  loop.trainer.setProperty("train.batch-size", loop.training.size());
}

/// Weights from a checkpoint are right only with the scaling that they were trained with.
void chooseScaling(const Arguments &arguments, TrainingLoop &loop) {
  if (!standardizes(loop.folder.program()))
    return;
  if (arguments.has("init") || arguments.has("resume")) {
    note("standardizing as the checkpoint does");
  } else {
    Batches all = loop.training.unshared();
    fitStandardization(loop.trainer, loop.folder, all);
    note("standardizing by ", counted(loop.training.sampleCount(), "training sample"));
  }
  loop.lossScale = lossScaleOf(loop.trainer, loop.folder);
}

void chooseSteps(const Arguments &arguments, const RunRecord &record, TrainingLoop &loop) {
  loop.shuffle = !arguments.has("no-shuffle") && record.earlier("shuffle").value_or(1) != 0;
  loop.firstStep = arguments.has("resume") ? record.earlier("first-step").value_or(0)
                                           : loop.trainer.progress().step;
  if (const auto epochs = arguments.integer("epochs", 0))
    loop.totalSteps = loop.stepsAfter(*epochs);
  else
    loop.totalSteps = arguments.integer("steps", 0)
                          .value_or(record.earlier("steps").value_or(loop.stepsAfter(1)));
  for (const auto &[key, value] : {std::pair("train.accumulate", loop.accumulate),
                                   {"train.shuffle", loop.shuffle},
                                   {"train.first-step", loop.firstStep},
                                   {"train.steps", loop.totalSteps}})
    loop.trainer.setProperty(key, value);
}

void joinRanks(const TrainingLoop &loop) {
  for (const auto &[what, value] : {std::pair("number of samples", loop.training.sampleCount()),
                                    {"batch size", loop.training.size()},
                                    {"number of steps", loop.totalSteps},
                                    {"number of batches in a step", loop.accumulate}})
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
  if (!loop.checkpoint)
    note("warning: without --checkpoint, the trained weights are not kept");
}

void run(const Arguments &arguments) {
  checkUsage(arguments);
  // Handing over to the compiler starts this process afresh, which MPI would not survive.
  if (Ranks::wereLaunched() && !std::filesystem::is_directory(arguments.operand))
    requireCompiler();
  Ranks ranks;
  if (ranks.isFirst())
    checkDestinations(arguments);
  const RunRecord record(arguments);
  const auto batchSize = record.givenOrEarlier(arguments, "batch-size");

  data::DataFiles files = prepareFiles(arguments);
  std::optional<Compilation> compilation;
  const auto part = batchSize ? std::optional(((*batchSize - 1) / ranks.size()) + 1) : std::nullopt;
  const CompiledFolder folder = openOrCompile(arguments, record, files, part, compilation);
  gradc_options options = trainerOptions(arguments);
  if (options.threads == 0)
    options.threads = ranks.defaultThreads();
  options.accumulated_steps = static_cast<int>(std::clamp<int64_t>(
      record.givenOrEarlier(arguments, "accumulate").value_or(1), 1, INT32_MAX));
  Trainer trainer = folder.makeTrainer(options);
  compilation.reset();
  if (folder.losses().empty() || trainer.program()->optimizer == GRADC_ABI_OPTIMIZER_NONE)
    refuse("the model cannot train by itself: compile it with --loss and an optimizer");
  if (const auto path = arguments.text("init"))
    loadWeights(trainer, *path, OrtOptimizer::Keep);
  if (arguments.has("resume"))
    trainer.load(arguments.required("checkpoint"));

  TrainingLoop loop{.trainer = trainer,
                    .folder = folder,
                    .ranks = ranks,
                    .training =
                        openBatches(folder, files, arguments.all("data"),
                                    data::DataFiles::Purpose::Training, batchSize, ranks.size()),
                    .accumulate = options.accumulated_steps,
                    .checkpoint = arguments.text("checkpoint"),
                    .checkpointEvery = arguments.integer("checkpoint-every", 1)};
  if (arguments.has("trainable-only"))
    loop.checkpointFlags |= GRADC_TRAINABLE_ONLY;
  if (arguments.has("no-optimizer-state"))
    loop.checkpointFlags |= GRADC_WITHOUT_OPTIMIZER;
  chooseData(arguments, record, files, loop);
  files = {};
  chooseScaling(arguments, loop);
  chooseSteps(arguments, record, loop);
  applySettings(arguments, loop);
  joinRanks(loop);

  const auto ownFile = [&](const std::string &flag) {
    return ranks.isFirst() ? arguments.text(flag) : std::nullopt;
  };
  History history(ownFile("metrics"), ownFile("plot"), loop.stepsDone());
  announce(loop, memoryNeeded(trainer.program(), options));
  loop.run(history);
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
