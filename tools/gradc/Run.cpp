#include "tools/gradc/Console.h"
#include "tools/gradc/Destinations.h"
#include "tools/gradc/Evaluation.h"
#include "tools/gradc/LoadWeights.h"
#include "tools/gradc/Predictions.h"
#include "tools/gradc/Roles.h"
#include "tools/gradc/TableFlags.h"
#include "train/data/Text.h"
#include "train/data/WatchedFile.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>

namespace gradc::cli {
namespace {

/// Empty where there are no labels.
using Scoring = std::optional<Evaluator>;

Outputs runBatch(Trainer &trainer, Inputs inputs, Scoring &scoring) {
  Outputs outputs(trainer, inputs);
  if (scoring)
    scoring->add(trainer, inputs, &outputs);
  else
    trainer.infer(inputs, outputs.views);
  return outputs;
}

/// Joins the outputs of batches along the axis of their samples, which need not be the first.
class Collector {
public:
  Collector(const CompiledFolder &folder, const data::Samples &samples)
      : infos(describe(folder.program(), GRADC_OUTPUT)), total(samples.count()),
        isStacked(samples.isStacked()) {
    for (const Json &output : folder.manifest().at("outputs"))
      axes.push_back(isStacked ? 0 : sampleAxisOf(output).value_or(0));
  }

  void add(Outputs outputs, int64_t first, int64_t size) {
    for (size_t i = 0; i < infos.size(); ++i) {
      data::Buffer &part = outputs.buffers[i];
      if (isStacked)
        part.shape.insert(part.shape.begin(), 1);
      if (part.shape.empty()) {
        if (first == 0)
          note("warning: output '", infos[i].name,
               "' has one value for each batch, and is left out");
        continue;
      }
      std::vector<int64_t> shape = part.shape;
      shape.at(axes.at(i)) = total;
      data::Buffer &all = results.try_emplace(infos[i].name, part.type, shape).first->second;
      if (part.shape[axes[i]] != size || all.shape != shape)
        refuse("the inputs have ", total, " samples, which is more than a batch, but output '",
               infos[i].name, "' of shape ", part.shape,
               " has no row for each sample: compile with a larger first dimension");
      const size_t run =
          rt::elementCount(rt::Shape(shape).subspan(axes[i] + 1)) * rt::elementBytes(part.type);
      for (size_t block = 0; block * size * run < part.bytes.size(); ++block)
        std::copy_n(&part.bytes[block * size * run], size * run,
                    &all.bytes[((block * total) + first) * run]);
    }
  }

  Results results;

private:
  std::vector<gradc_tensor_info> infos;
  std::vector<size_t> axes;
  int64_t total;
  bool isStacked;
};

Results runInBatches(Trainer &trainer, const CompiledFolder &folder, data::Samples &samples,
                     Scoring &scoring) {
  samples.splitIntoBatches();
  const data::AxisSpec &range = samples.batchAxis();
  const int64_t total = samples.count();
  // Batches of even size, so that the last is not below the minimum if that can be helped.
  const int64_t batches = (total + range.max - 1) / range.max;
  if (total / batches < range.min) // It would count some samples twice.
    scoring.reset();

  Collector collector(folder, samples);
  for (int64_t done = 0, left = batches; left > 0; --left) {
    const int64_t size = std::max((total - done + left - 1) / left, range.min);
    const int64_t first = std::min(done, total - size); // A short last batch repeats some samples.
    std::vector<int64_t> indices(size);
    std::iota(indices.begin(), indices.end(), first);
    collector.add(runBatch(trainer, samples.batch(indices), scoring), first, size);
    done = first + size;
  }
  return std::move(collector.results);
}

std::vector<std::string> outputGradientNames(const gradc_program *program) {
  std::vector<std::string> names;
  for (const gradc_tensor_info &output : describe(program, GRADC_OUTPUT))
    names.push_back(gradientName(output.name));
  return names;
}

Results runBackward(Trainer &trainer, Inputs inputs, const data::Arrays &arrays, bool hasLoss) {
  const auto outputs = describe(trainer.program(), GRADC_OUTPUT);
  std::vector<data::Buffer> buffers(outputs.size());
  std::vector<DLTensor> seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto found = arrays.find(gradientName(outputs[i].name));
    if (found == arrays.end())
      continue;
    buffers[i] = found->second.toBuffer(outputs[i].type);
    seeds.resize(outputs.size());
    seeds[i] = buffers[i].view();
  }
  if (!hasLoss && seeds.empty())
    refuse("the model has no loss, so the inputs need a gradient to start from: ",
           join(outputGradientNames(trainer.program()), " or "));
  return runGradients(trainer, inputs, seeds, hasLoss);
}

data::Arrays openInputs(const Arguments &arguments, const CompiledFolder &folder,
                        data::DataFiles &files) {
  std::vector<data::InputSpec> wanted = folder.inputs();
  if (arguments.has("gradients"))
    for (const std::string &name : outputGradientNames(folder.program()))
      wanted.push_back({.name = name, .type = GRADC_FLOAT64, .optional = true});
  files.layout = withFlags(layoutIn(arguments.text("checkpoint")), arguments);
  adoptLayout(files, folder.manifest(), data::DataFiles::Purpose::Other);
  data::Arrays arrays =
      files.open(arguments.all("inputs"), wanted, data::DataFiles::Purpose::Other);
  files.refuseMisspelt(folder.inputs(), arrays);
  for (const auto &texts : {files.notes, files.describeUnused()})
    for (const std::string &text : texts)
      note(text);
  if (!files.hasReadTable())
    arguments.forbid(tableFlags(), "is for CSV files, and the inputs have none");
  return arrays;
}

bool givesLabels(std::span<const data::InputSpec> inputs, const data::Arrays &arrays) {
  return std::ranges::any_of(inputs, [&](const data::InputSpec &input) {
    return input.lossOnly && arrays.contains(input.name);
  });
}

/// Where only some labels are given, the runtime says which are missing.
bool hasLabels(std::span<const data::InputSpec> inputs, const data::Arrays &arrays) {
  const auto isNeeded = [](const data::InputSpec &input) {
    return input.lossOnly && !input.optional;
  };
  return givesLabels(inputs, arrays) || std::ranges::none_of(inputs, isNeeded);
}

void noteInitialWeights(const CompiledFolder &folder) {
  if (std::ranges::any_of(describe(folder.program(), GRADC_PARAMETER),
                          &gradc_tensor_info::has_gradient))
    note("using the untrained weights that the model was compiled with: training leaves its own in "
         "a file, for --checkpoint");
}

void run(const Arguments &arguments) {
  const std::string destination = arguments.required("o");
  const bool asTable =
      data::foldCase(std::filesystem::path(destination).extension().string()) == ".csv";
  if (asTable && arguments.has("gradients"))
    throw UsageError("--gradients writes safetensors, not CSV");
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  Destinations destinations;
  for (const char *flag : {"inputs", "checkpoint"})
    destinations.read(arguments.all(flag));
  destinations.readCompiled(folder.file(""));
  destinations.add(destination, FileKind::Outputs);
  data::DataFiles files;
  const data::Arrays arrays = openInputs(arguments, folder, files);

  Trainer trainer = folder.makeTrainer(trainerOptions(arguments));
  if (const auto checkpoint = arguments.text("checkpoint"))
    loadWeights(trainer, *checkpoint);
  else
    noteInitialWeights(folder);
  gradc_settings settings = trainer.settings();
  settings.seed = arguments.integer("seed", 0).value_or(0);
  trainer.setSettings(settings);

  const bool hasLoss = !folder.losses().empty();
  const auto shared = std::make_shared<data::Samples>(folder.inputs(), arrays, folder.whyWhole());
  data::Samples &samples = *shared;
  const bool isScored =
      hasLoss && hasLabels(folder.inputs(), arrays) && !arguments.has("gradients");
  Scoring scoring;
  if (isScored)
    scoring.emplace(folder);
  Results results;
  if (arguments.has("gradients"))
    results = runBackward(trainer, samples.whole(), arrays, hasLoss);
  else if (samples.fitsOneCall())
    addOutputs(results, trainer.program(), runBatch(trainer, samples.whole(), scoring));
  else
    results = runInBatches(trainer, folder, samples, scoring);
  std::optional<Evaluation> scores;
  if (scoring) {
    scores = scoring->result();
  } else if (isScored) {
    Batches all(shared, std::nullopt);
    scores = evaluate(trainer, folder, all, [] { return false; });
  }
  data::requireUnchangedFiles();
  if (scores && !scores->hasValidLabel && givesLabels(folder.inputs(), arrays))
    refuse("the inputs have no valid label, so there is no loss: leave the labels out");
  if (scores)
    addLoss(results, trainer.program(), scores->loss);

  if (asTable)
    writePredictions(destination, folder, results, files.layout.classes, samples.isStacked());
  else
    data::writeSafetensors(destination, results);
  destinations.markWritten();
  if (scores)
    print(scores->text(""));
}

} // namespace

Command runCommand() {
  const FlagGroup own{
      "",
      {{"inputs", "[INPUT=]FILE",
        "Tensors named as the inputs, a CSV table, or the file of one input"},
       {"o", "OUT.safetensors",
        "Gets every output, and the loss if there are labels. OUT.csv gets a row for each sample"},
       {"gradients", "", "Run one batch in training mode, and add grad/NAME"},
       {"checkpoint", "FILE", "Use these weights"},
       {"seed", "N", "Selects the dropout masks of --gradients (default: 0)"}}};
  return {"run",
          "DIR --inputs IN -o OUT.safetensors",
          "Compute outputs, the loss or gradients for the tensors in a file",
          "gradc run net --inputs test.npz --checkpoint tuned.safetensors -o out.safetensors",
          {own, folderFlags(), tableFlags()},
          run};
}

} // namespace gradc::cli
