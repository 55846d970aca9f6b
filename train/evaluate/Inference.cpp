#include "train/evaluate/Inference.h"

#include "train/Roles.h"
#include "train/data/WatchedFile.h"

#include <algorithm>
#include <numeric>

namespace gradc::train {
namespace {

/// Empty where there are no labels.
using Scoring = std::optional<Evaluator>;

Outputs runBatch(Trainer &trainer, Inputs inputs, Scoring &scoring) {
  Outputs outputs(trainer, inputs);
  if (scoring) {
    scoring->add(trainer, inputs, &outputs);
  } else {
    trainer.infer(inputs, outputs.views);
    outputs.trim(trainer);
  }
  return outputs;
}

/// Joins the outputs of batches along the axis of their samples, which need not be the first.
class Collector {
public:
  Collector(const Model &model, const data::Samples &samples)
      : infos(describe(model.program(), GRADC_OUTPUT)), total(samples.count()),
        isStacked(samples.isStacked()) {
    for (const Json &output : model.manifest().at("outputs"))
      axes.push_back(isStacked ? 0 : sampleAxisOf(output).value_or(0));
  }

  void add(Outputs outputs, int64_t first, int64_t size, const Notes &note) {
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

Results runInBatches(Trainer &trainer, const Model &model, data::Samples &samples, Scoring &scoring,
                     const Notes &note) {
  samples.splitIntoBatches();
  const data::AxisSpec &range = samples.batchAxis();
  const int64_t total = samples.count();
  // Batches of even size, so that the last is not below the minimum if that can be helped.
  const int64_t batches = (total + range.max - 1) / range.max;
  if (total / batches < range.min) // It would count some samples twice.
    scoring.reset();

  Collector collector(model, samples);
  for (int64_t done = 0, left = batches; left > 0; --left) {
    const int64_t size = std::max((total - done + left - 1) / left, range.min);
    const int64_t first = std::min(done, total - size); // A short last batch repeats some samples.
    std::vector<int64_t> indices(size);
    std::iota(indices.begin(), indices.end(), first);
    collector.add(runBatch(trainer, samples.batch({indices}), scoring), first, size, note);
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

bool givesLabels(std::span<const data::InputSpec> inputs, const data::Arrays &arrays) {
  return std::ranges::any_of(inputs, [&](const data::InputSpec &input) {
    return input.lossOnly && arrays.contains(input.name) && !arrays.at(input.name).isDerived;
  });
}

/// Where only some labels are given, the runtime says which are missing.
bool hasLabels(std::span<const data::InputSpec> inputs, const data::Arrays &arrays) {
  const auto isNeeded = [](const data::InputSpec &input) {
    return input.lossOnly && !input.optional;
  };
  return givesLabels(inputs, arrays) || std::ranges::none_of(inputs, isNeeded);
}

} // namespace

data::Arrays openInputs(data::DataFiles &files, std::span<const std::string> sources,
                        const Model &model, Wanted wanted, const Notes &note) {
  std::vector<data::InputSpec> inputs = model.inputs();
  if (wanted == Wanted::Gradients)
    for (const std::string &name : outputGradientNames(model.program()))
      inputs.push_back({.name = name, .type = GRADC_FLOAT64, .optional = true});
  adoptLayout(files, model.manifest(), data::DataFiles::Purpose::Other);
  return openFiles(files, sources, inputs, model, data::DataFiles::Purpose::Other, note);
}

Inference infer(Trainer &trainer, const Model &model, const data::Arrays &arrays, Wanted wanted,
                const Notes &note) {
  const bool hasLoss = !model.losses().empty();
  const auto shared = std::make_shared<data::Samples>(model.inputs(), arrays, model.whyWhole());
  data::Samples &samples = *shared;
  const bool isScored = hasLoss && hasLabels(model.inputs(), arrays) && wanted == Wanted::Outputs &&
                        !model.takesPairs();
  Scoring scoring;
  if (isScored)
    scoring.emplace(model);
  Results results;
  if (wanted == Wanted::Gradients)
    results = runBackward(trainer, samples.whole(), arrays, hasLoss);
  else if (samples.fitsOneCall())
    addOutputs(results, trainer.program(), runBatch(trainer, samples.whole(), scoring));
  else
    results = runInBatches(trainer, model, samples, scoring, note);
  std::optional<Evaluation> scores;
  if (scoring) {
    scores = scoring->result();
  } else if (isScored) {
    Batches all(shared, std::nullopt);
    scores = evaluate(trainer, model, all, [] { return false; });
  }
  data::requireUnchangedFiles();
  if (scores && !scores->hasValidLabel && givesLabels(model.inputs(), arrays))
    refuse("the inputs have no valid label, so there is no loss: leave the labels out");
  if (scores)
    addLoss(results, trainer.program(), scores->loss);
  return {std::move(results), scores, samples.isStacked()};
}

} // namespace gradc::train
