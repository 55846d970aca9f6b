#include "tools/gradc/CompileFlags.h"

#include "tools/gradc/Console.h"
#include "train/data/TensorFile.h"

#include <algorithm>

namespace gradc::cli {
namespace {

/// N or MIN..MAX. Anything else is the name of a dimension.
std::optional<DimensionRange> parseRange(std::string_view flag, std::string_view text) {
  const size_t dots = text.find("..");
  const auto min = parseInteger(text.substr(0, dots));
  const auto max = dots == std::string_view::npos ? min : parseInteger(text.substr(dots + 2));
  if (min && max && 0 <= *min && *min <= *max)
    return DimensionRange{*min, *max};
  if (min || max || text.find_first_not_of("0123456789.-") == std::string_view::npos)
    throw UsageError(flag, ": '", text, "' is not N or MIN..MAX with 0 <= MIN <= MAX");
  return std::nullopt;
}

/// Splits at the last '=', since a name from a model may have one.
std::pair<std::string, std::string> splitAssignment(std::string_view form,
                                                    const std::string &text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0)
    throw UsageError("expected ", form, ", not '", text, "'");
  return {text.substr(0, equals), text.substr(equals + 1)};
}

DimensionBinding parseDimension(const std::string &text) {
  const auto [name, value] = splitAssignment("--dim NAME=N, NAME=MIN..MAX or NAME=OTHER", text);
  if (const auto range = parseRange("--dim", value))
    return {name, *range};
  return {name, value};
}

InputShape parseShape(const std::string &text) {
  auto [input, axes] = splitAssignment("--shape INPUT=AXIS,AXIS,...", text);
  if (axes.starts_with('[') && axes.ends_with(']'))
    axes = axes.substr(1, axes.size() - 2);
  // 1x3x224x224 is taken too, but a name may have an x in it.
  const char separator = axes.find_first_not_of("0123456789x") == std::string::npos &&
                                 axes.find_first_of("0123456789") == 0
                             ? 'x'
                             : ',';
  InputShape shape{input};
  for (size_t begin = 0; !axes.empty() && begin <= axes.size();) {
    const size_t end = std::min(axes.find(separator, begin), axes.size());
    std::string axis = axes.substr(begin, end - begin);
    axis.erase(0, axis.find_first_not_of(' '));
    const auto range = parseRange("--shape", axis);
    if (range && range->min != range->max)
      throw UsageError("--shape: give the axis '", axis, "' a name, and that a range with --dim");
    if (range)
      shape.axes.emplace_back(range->max);
    else
      shape.axes.emplace_back(axis);
    begin = end + 1;
  }
  return shape;
}

HeadOptions parseHead(const std::string &text) {
  const size_t colon = text.find(':');
  const std::string pooling = text.substr(0, colon);
  const auto classes = parseInteger(text.substr(colon + 1));
  if ((pooling != "cls" && pooling != "mean") || classes.value_or(0) < 1)
    throw UsageError("--head takes cls:N or mean:N with N from 1 up, not '", text, "'");
  return {pooling == "cls" ? HeadOptions::Pooling::FirstToken : HeadOptions::Pooling::Mean,
          *classes};
}

std::pair<std::string, std::optional<int64_t>> parseSampleAxis(const std::string &text) {
  const size_t split = text.rfind('=');
  const std::string axis = text.substr(split + 1);
  if (axis != "none" && parseInteger(axis).value_or(-1) < 0)
    throw UsageError("--sample-axis takes N, none, INPUT=N or INPUT=none, not '", text, "'");
  return {split == std::string::npos ? "" : text.substr(0, split), parseInteger(axis)};
}

std::pair<std::string, std::string> parseTie(const std::string &text) {
  const size_t split = text.find('=');
  if (split == std::string::npos)
    throw UsageError("--tie takes A=B, the names of two initializers, not '", text, "'");
  return {text.substr(0, split), text.substr(split + 1)};
}

std::pair<std::string, std::string> parseRole(const std::string &text) {
  const size_t split = text.rfind('=');
  if (split == std::string::npos)
    throw UsageError("--role takes INPUT=ROLE, such as m=mask, not '", text, "'");
  return {text.substr(0, split), text.substr(split + 1)};
}

DimensionRange parseBatch(const std::string &text) {
  if (const auto range = parseRange("--batch", text))
    return *range;
  throw UsageError("expected --batch MIN..MAX, not '", text, "'");
}

FlagGroup adapterSettings() {
  return {"",
          {{"lora-rank", "R", "The rank of the adapters (default: 8)"},
           {"lora-alpha", "A", "Scale their results by A / R (default: R)"}}};
}

FlagGroup budgetSettings() {
  return {"", {{"budget-threads", "N", "Leave room for this many (default: all processors)"}}};
}

FlagGroup joined(FlagGroup group, const FlagGroup &more) {
  group.flags.insert(group.flags.end(), more.flags.begin(), more.flags.end());
  return group;
}

LoraOptions loraOptions(const Arguments &arguments) {
  if (!arguments.has("lora"))
    arguments.forbid(adapterSettings(), "needs --lora");
  return {arguments.all("lora"), arguments.integer("lora-rank", 1).value_or(LoraOptions().rank),
          arguments.real("lora-alpha")};
}

TrainingOptions trainingOptions(const Arguments &arguments) {
  arguments.choice("optimizer", {"adamw", "adamw-ort", "sgd", "none"});
  if (!arguments.has("workspace-budget") && !arguments.has("memory-budget"))
    arguments.forbid(budgetSettings(), "needs --workspace-budget or --memory-budget");
  const auto threads =
      arguments.integer(arguments.has("budget-threads") ? "budget-threads" : "threads", 1);
  return {.losses = arguments.all("loss"),
          .lossOptions = arguments.all("loss-option"),
          .optimizer = arguments.text("optimizer").value_or(""),
          .forwardOnly = arguments.has("forward-only"),
          .sparseEmbeddings = arguments.has("sparse-embeddings"),
          .workspaceBudget = arguments.bytes("workspace-budget"),
          .memoryBudget = arguments.bytes("memory-budget"),
          .budgetThreads = std::min<int64_t>(threads.value_or(0), GRADC_MAX_THREADS)};
}

ImportOptions importOptions(const Arguments &arguments) {
  ImportOptions options{.dimensions = arguments.each("dim", parseDimension),
                        .shapes = arguments.each("shape", parseShape),
                        .batch = arguments.last("batch", parseBatch),
                        .sampleAxes = arguments.each("sample-axis", parseSampleAxis),
                        .roles = arguments.each("role", parseRole),
                        .ties = arguments.each("tie", parseTie),
                        .untie = arguments.all("untie"),
                        .train = arguments.all("train"),
                        .freeze = arguments.all("freeze"),
                        .noDecay = arguments.all("no-decay"),
                        .inputGradients = arguments.all("input-grad"),
                        .maxIterations = arguments.integer("max-iterations", 1),
                        .partition = arguments.has("partition"),
                        .cuts = arguments.all("cut"),
                        .emptyInputs = arguments.all("empty"),
                        .lora = loraOptions(arguments)};
  if (arguments.has("unbiased-running-variance") && arguments.has("biased-running-variance"))
    throw UsageError("give --biased-running-variance or --unbiased-running-variance, not both");
  if (arguments.has("unbiased-running-variance") || arguments.has("biased-running-variance"))
    options.unbiasedRunningVariance = arguments.has("unbiased-running-variance");
  if (const auto mode = arguments.choice("batch-norm", {"train", "frozen"}))
    options.batchNorm = *mode == 0 ? BatchNormMode::Train : BatchNormMode::Frozen;
  if (const auto mode = arguments.choice("dropout", {"train", "off"}))
    options.dropout = *mode == 0 ? DropoutMode::Train : DropoutMode::Off;
  if (const auto type = arguments.choice("quantize", {"int8", "int4"}))
    options.quantizedBits = *type == 0 ? 8 : 4;
  if (arguments.has("classes") && arguments.has("head"))
    throw UsageError("give --classes or --head, not both");
  options.classes = arguments.integer("classes", 1);
  options.head = arguments.last("head", parseHead);
  options.derivePositions = std::ranges::any_of(
      arguments.all("loss"), [](const std::string &loss) { return loss.starts_with("causal-lm"); });
  options.standardizeInputs = arguments.has("standardize");
  options.standardizeOutput = options.standardizeInputs && isRegression(arguments.all("loss"));
  options.constants = readNamedTensors(arguments, "const");
  return options;
}

} // namespace

std::vector<ConstantInput> readNamedTensors(const Arguments &arguments, const std::string &flag) {
  std::vector<ConstantInput> tensors;
  for (const std::string &path : arguments.all(flag)) {
    for (const auto &[name, open] : data::readTensorFile(data::mapFile(path))) {
      if (name.empty())
        refuse("--", flag, " needs tensors named as the inputs, and the one in '", path,
               "' has no name: save it as safetensors or .npz");
      const data::Array array = open();
      tensors.push_back({name, rt::typeCode(array.type),
                         static_cast<int>(8 * rt::elementBytes(array.type)), array.shape,
                         array.toBuffer(array.type).bytes});
    }
  }
  return tensors;
}

FlagGroup importFlags() {
  return joined(
      {"Model",
       {{"dim", "NAME=N|MIN..MAX|OTHER", "Fix, bound or equate a named dimension"},
        {"shape", "INPUT=AXIS,...", "Give an input a shape, of numbers or names"},
        {"batch", "MIN..MAX", "The range of the number of samples, also where the export fixed it"},
        {"sample-axis", "[INPUT=]N|none",
         "The axis that counts samples (default: as the graph shows)"},
        {"role", "INPUT=ROLE", "What an input is, such as tokens or mask (default: by its name)"},
        {"classes", "N", "Replace the last linear layer by a fresh one with N outputs"},
        {"head", "cls:N|mean:N", "Pool an encoder's output, and add a linear layer with N outputs"},
        {"standardize", "",
         "Build in a scaling of the inputs and of a regression's output, which train fits to the "
         "data"},
        {"const", "FILE", "Fix the inputs found in this tensor file"},
        {"tie", "A=B", "Make B, a copy of the initializer A or its transpose, one with A"},
        {"untie", "GLOB", "Let the copies that match train apart from the weight they are tied to"},
        {"train", "GLOB", "Train only the parameters that match, by name or module path"},
        {"freeze", "GLOB", "Then freeze those that match"},
        {"no-decay", "GLOB", "Apply no weight decay to those that match"},
        {"input-grad", "NAME", "Also differentiate with respect to this input"},
        {"max-iterations", "N", "Bound the loops that run until the data stops them"},
        {"partition", "", "Leave the nodes that cannot be compiled to the application's callbacks"},
        {"cut", "TENSOR", "End a partition of a partial run at this tensor"},
        {"batch-norm", "train|frozen", "Use batch or running statistics (default: as exported)"},
        {"unbiased-running-variance", "",
         "Keep the running variance as PyTorch does (default for its exports)"},
        {"biased-running-variance", "", "Or as ONNX defines it (default for other models)"},
        {"dropout", "train|off", "Whether Dropout drops in training (default: as exported)"},
        {"empty", "GLOB", "Fix the inputs that match, such as a key-value cache, as empty"},
        {"quantize", "int8|int4", "Store the frozen matrices and tables in blocks of integers"},
        {"lora", "GLOB", "Add adapters to the linear layers that match, and train those"}}},
      adapterSettings());
}

FlagGroup lossFlags() {
  return {"Loss and optimizer",
          {{"loss", "L[@OUTPUT[:WEIGHT]]",
            "cross-entropy, mse, l1, bce-with-logits, causal-lm, ctc, contrastive, output:NAME or "
            "an ONNX file. Without one, the caller supplies the outputs' gradients"},
           {"loss-option", "KEY=VALUE", "Such as reduction=sum; docs/training.md has them all"},
           {"optimizer", "NAME", "adamw (the default with a loss), adamw-ort, sgd or none"},
           {"sparse-embeddings", "", "Update only the rows of a table that a step looked up"},
           {"forward-only", "", "Compile no gradients"}}};
}

FlagGroup targetFlags() {
  return joined(
      {"Target",
       {{"target", "cpu|cuda", "The kind of device (default: cpu)"},
        {"cuda-arch", "sm_NN", "The oldest CUDA device to run on (default: sm_75)"},
        {"cpu", "NAME", "LLVM's name of the processor, such as x86-64-v3 (default: this one)"},
        {"triple", "T", "The target triple (default: this machine's)"},
        {"disable-pass", "NAME", "Leave out an optional pass, to measure what it gains"},
        {"precision", "f32|bf16", "Of products and saved activations (default: f32)"},
        {"workspace-budget", "BYTES", "Recompute activations to fit a step into, say, 200MB"},
        {"memory-budget", "BYTES", "Fit the whole process, with its weights, into, say, 130MB"}}},
      budgetSettings());
}

CompileOptions compileOptions(const Arguments &arguments) {
  return {.name = arguments.text("name").value_or("model"),
          .import = importOptions(arguments),
          .training = trainingOptions(arguments),
          .target = {.cpu = arguments.text("cpu").value_or(""),
                     .triple = arguments.text("triple").value_or(""),
                     .cuda = arguments.choice("target", {"cpu", "cuda"}) == 1U,
                     .cudaArchitecture = arguments.text("cuda-arch").value_or("")},
          .bfloat16 = arguments.choice("precision", {"f32", "bf16"}) == 1U,
          .disabledPasses = arguments.all("disable-pass")};
}

void noteKernels(const CompileReport &report) {
  note("compiled ", counted(report.kernels, "kernel"), " in ", fixed(report.seconds, 1), " s");
}

void noteCompilation(const Compilation &compilation) {
  std::ranges::for_each(compilation.report.warnings, warn);
  if (compilation.isReused) {
    note("reusing the compiled model in '", compilation.path(), "'");
    return;
  }
  noteKernels(compilation.report);
  if (compilation.isCached)
    note("it is cached in '", compilation.path(), "'; -o DIR keeps it for 'run' and 'export'");
}

} // namespace gradc::cli
