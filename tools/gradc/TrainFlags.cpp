#include "tools/gradc/TrainFlags.h"

#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/PictureFlags.h"
#include "tools/gradc/TableFlags.h"
#include "train/weights/ReadWeights.h"

namespace gradc::cli {
namespace {

FlagGroup dataFlags() {
  return {
      "Data",
      {{"data", "[INPUT=]FILE",
        "Tensors named as the inputs, a CSV table, a folder of pictures, or the file of one input"},
       {"eval-data", "[INPUT=]FILE", "The same, to evaluate on after each epoch"},
       {"eval-split", "FRACTION", "Or hold out this part of --data"},
       {"eval-every", "STEPS", "Evaluate this often, and not after each epoch"},
       {"early-stop", "N", "End the run after N evaluations in a row with no lower loss"},
       {"augment", "flip,crop", "Mirror pictures, or cut random parts from them, or both"},
       {"batch-size", "N",
        "Default: the largest that DIR takes, or 32 for a model. It frees a size that the "
        "export fixed"},
       {"accumulate", "N", "Batches for each update (default: 1)"},
       {"epochs", "N", "Passes over the data, counting a resumed run's (default: 1)"},
       {"steps", "N", "Or updates, counting a resumed run's"},
       {"seed", "N", "For shuffling, augmentation and dropout (default: 0)"},
       {"feature-cache", "BYTES",
        "Room for what a frozen start makes of each sample (default: 8GB)"},
       {"no-shuffle", "", "Take the samples in order"},
       {"allow-copied-labels", "", "Take labels that equal an input, as an autoencoder's do"}}};
}

FlagGroup updateFlags() {
  return {"Updates",
          {{"lr", "X", "The learning rate (default: chosen from the weights, and printed)"},
           {"lr-scale", "GLOB=FACTOR", "Multiply the rate of the parameters that match"},
           {"weight-decay", "X", "Default: 0.01 for adamw, otherwise 0"},
           {"schedule", "NAME", "constant (the default), linear or cosine"},
           {"warmup", "STEPS|SHARE",
            "Raise the learning rate from 0 over this many steps, or over a share of the run such "
            "as 0.1 or 10%"},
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
  return {"Files",
          {{"checkpoint", "FILE", "Save here, also on Ctrl-C (default: NAME-trained.safetensors)"},
           {"best", "FILE", "Keep the weights with the lowest evaluation loss here"},
           {"init", "FILE",
            "Start from our checkpoint, the author's safetensors or a PEFT adapter, or go on from "
            "ONNX Runtime's checkpoint"},
           {"metrics", "FILE.jsonl", "Write a line for each step"},
           {"plot", "FILE.svg", "Plot the losses"}}};
}

FlagGroup keepFlag() {
  return {"Files", {{"o", "DIR", "Given a model, keep the compiled folder here"}}};
}

std::vector<std::pair<std::string, double>> lrScales(const Arguments &arguments) {
  std::vector<std::pair<std::string, double>> scales;
  for (const std::string &text : arguments.all("lr-scale")) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0)
      throw UsageError("--lr-scale takes GLOB=FACTOR, such as 'head.*=10', not '", text, "'");
    const Arguments factor{.values = {{"lr-scale", {text.substr(equals + 1)}}}};
    scales.emplace_back(text.substr(0, equals), factor.real("lr-scale").value_or(1));
  }
  return scales;
}

/// Nothing for a number of steps.
std::optional<double> warmupShare(const Arguments &arguments) {
  const std::string text = arguments.text("warmup").value_or("0");
  if (parseInteger(text))
    return std::nullopt;
  const bool isPercent = text.ends_with('%');
  const double share =
      parseNumber<double>(text.substr(0, text.size() - (isPercent ? 1 : 0))).value_or(-1) /
      (isPercent ? 100 : 1);
  if (!(share >= 0 && share < 1))
    throw UsageError(
        "--warmup takes a whole number of steps, or a share below 1 such as 0.1 or 10%, not '",
        text, "'");
  return share;
}

/// Changes only the settings whose flags were given.
std::function<void(gradc_settings &)> settingsChange(const Arguments &arguments) {
  std::vector<std::pair<double gradc_settings::*, double>> numbers;
  for (const auto &[flag, field] : {std::pair("weight-decay", &gradc_settings::weight_decay),
                                    {"beta1", &gradc_settings::beta1},
                                    {"beta2", &gradc_settings::beta2},
                                    {"epsilon", &gradc_settings::epsilon},
                                    {"momentum", &gradc_settings::momentum},
                                    {"clip-norm", &gradc_settings::clip_norm}})
    if (const auto value = arguments.real(flag))
      numbers.emplace_back(field, *value);
  const auto schedule = arguments.choice("schedule", {"constant", "linear", "cosine"});
  const auto seed = arguments.integer("seed", 0);
  const auto warmup = warmupShare(arguments) ? std::nullopt : arguments.integer("warmup", 0);
  const bool nesterov = arguments.has("nesterov");
  const bool corrects = !arguments.has("no-bias-correction");
  const bool skips = arguments.has("skip-non-finite");
  return [=](gradc_settings &settings) {
    for (const auto &[field, value] : numbers)
      settings.*field = value;
    settings.schedule = static_cast<gradc_schedule>(schedule.value_or(settings.schedule));
    settings.seed = seed ? *seed : settings.seed;
    settings.warmup_steps = warmup.value_or(settings.warmup_steps);
    settings.nesterov |= static_cast<int>(nesterov);
    settings.bias_correction &= static_cast<int>(corrects);
    settings.skip_non_finite |= static_cast<int>(skips);
  };
}

FitOptions fitOptions(const Arguments &arguments) {
  for (const auto &[first, second] : {std::pair("epochs", "steps"), {"eval-data", "eval-split"}})
    if (arguments.has(first) && arguments.has(second))
      throw UsageError("give --", first, " or --", second, ", not both");
  if (arguments.real("eval-split").value_or(0) >= 1)
    throw UsageError("--eval-split takes a fraction below 1");
  return {.batchSize = arguments.integer("batch-size", 1),
          .accumulate = arguments.integer("accumulate", 1),
          .epochs = arguments.integer("epochs", 0),
          .steps = arguments.integer("steps", 0),
          .evaluationSplit = arguments.real("eval-split"),
          .keepsOrder = arguments.has("no-shuffle"),
          .allowsCopiedLabels = arguments.has("allow-copied-labels"),
          .augmentation = augmentation(arguments),
          .evaluationEvery = arguments.integer("eval-every", 1),
          .patience = arguments.integer("early-stop", 1),
          .learningRate = arguments.real("lr"),
          .warmupShare = warmupShare(arguments),
          .lrScales = lrScales(arguments),
          .configure = settingsChange(arguments),
          .init = arguments.last("init", weightsFileIn),
          .best = arguments.text("best"),
          .plot = arguments.text("plot"),
          .checkpointEvery = arguments.integer("checkpoint-every", 1),
          .checkpointFlags = (arguments.has("trainable-only") ? GRADC_TRAINABLE_ONLY : 0U) |
                             (arguments.has("no-optimizer-state") ? GRADC_WITHOUT_OPTIMIZER : 0U),
          .featureBytes = static_cast<size_t>(
              arguments.bytes("feature-cache").value_or(train::FeatureStore::defaultBytes))};
}

std::optional<std::string> firstGiven(const Arguments &arguments, const FlagGroup &group) {
  for (const Flag &flag : group.flags)
    if (arguments.has(flag.name))
      return "--" + flag.name;
  return std::nullopt;
}

/// --standardize may stay, since it does not contradict a folder that was compiled with it.
void forbidCompileFlags(Arguments arguments) {
  arguments.values.erase("standardize");
  for (const FlagGroup &group : {importFlags(), lossFlags(), targetFlags(), keepFlag()})
    arguments.forbid(group, "is for a model, and this is a compiled folder");
}

} // namespace

std::vector<FlagGroup> trainFlags() {
  return {folderFlags(), dataFlags(), tableFlags(), pictureFlags(), updateFlags(),
          adamFlags(),   sgdFlags(),  fileFlags(),  keepFlag(),     checkpointFlags(),
          importFlags(), lossFlags(), targetFlags()};
}

TrainRequest parseTrainFlags(const Arguments &arguments) {
  arguments.required("data");
  TrainRequest request{.source = arguments.operand,
                       .name = arguments.text("name"),
                       .keptFolder = arguments.text("o"),
                       .constantFiles = arguments.all("const"),
                       .standardizes = arguments.has("standardize"),
                       .trainer = trainerOptions(arguments),
                       .namesDevice = arguments.has("device"),
                       .data = {DataInFiles{arguments.all("data"), tableOptions(arguments),
                                            pictureOptions(arguments)}},
                       .fit = fitOptions(arguments),
                       .checkpoint = arguments.text("checkpoint"),
                       .metrics = arguments.text("metrics"),
                       .adamFlag = firstGiven(arguments, adamFlags()),
                       .sgdFlag = firstGiven(arguments, sgdFlags())};
  if (arguments.has("eval-data"))
    request.data.evaluation = DataInFiles{arguments.all("eval-data")};
  if (arguments.has("resume"))
    request.fit.resume = request.checkpoint =
        request.checkpoint.value_or(defaultCheckpoint(request.source));
  if (std::filesystem::is_directory(request.source))
    forbidCompileFlags(arguments);
  else
    request.compile = compileOptions(arguments);
  return request;
}

} // namespace gradc::cli
