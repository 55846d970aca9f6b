#include "tools/measure/Stepper.h"

#include "train/data/DataFiles.h"
#include "train/data/WatchedFile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

std::vector<int64_t> chooseDimensions(const gradc_program *program, const StepOptions &options) {
  const std::span dimensions(program->dimensions, program->dimension_count);
  std::vector<int64_t> extents;
  for (const gradc_abi_dimension *dimension : dimensions)
    extents.push_back(dimension->max);
  for (const auto &[name, extent] : options.extents) {
    const auto found = std::ranges::find(dimensions, name, &gradc_abi_dimension::name);
    if (found == dimensions.end())
      refuse("the model has no ranged dimension '", name, "'");
    if (extent < (*found)->min || extent > (*found)->max)
      refuse("dimension '", name, "' was compiled for ", (*found)->min, "..", (*found)->max,
             ", not ", extent);
    extents[found - dimensions.begin()] = extent;
  }
  return extents;
}

/// Those of every input, one after another, and then the others.
std::vector<int64_t> resolveExtents(const gradc_program *program, rt::Shape dimensions) {
  size_t axes = 4; // Those of the features.
  for (const gradc_kind kind : {GRADC_INPUT, GRADC_OUTPUT})
    for (const gradc_tensor_info &tensor : describe(program, kind))
      axes += tensor.rank;
  std::vector<int64_t> extents(axes);
  if (const int64_t code = program->resolve_shapes(dimensions.data(), extents.data())) {
    std::string message = program->messages[code - 1];
    if (const size_t at = message.rfind("{}"); at != std::string::npos)
      message.replace(at, 2, "the value");
    refuse(message);
  }
  return extents;
}

void fillIntegers(data::Buffer &buffer, const auto &next) {
  const size_t width = rt::elementBytes(buffer.type);
  for (size_t at = 0; at < buffer.bytes.size(); at += width) {
    const uint64_t value = next();
    std::memcpy(&buffer.bytes[at], &value, width);
  }
}

} // namespace

Stepper::Stepper(const CompiledFolder &folder, const StepOptions &options, const Notes &notify)
    : trainer(folder.makeTrainer(options.trainer)), hasLoss(folder.hasEntry("train")),
      hasGradients(hasLoss || folder.hasEntry("partial")),
      hasOptimizer(folder.hasEntry("optimize")), hasBlank(folder.hasLoss("ctc")) {
  if (options.inputs.empty())
    drawInputs(folder, options);
  else
    openSamples(folder, options.inputs, notify);
  if (hasLoss || !hasGradients)
    return;
  for (const gradc_tensor_info &output : describe(trainer.program(), GRADC_OUTPUT))
    seeds.push_back(output.has_gradient != 0
                        ? draw(output.type, trainer.outputShape(inputs, seeds.size()), -1)
                        : DLTensor{});
}

void Stepper::openSamples(const CompiledFolder &folder, std::span<const std::string> sources,
                          const Notes &notify) {
  auto specs = folder.inputs();
  for (data::InputSpec &spec : specs)
    spec.lossOnly = false; // A step cannot do without its labels.
  data::DataFiles files;
  const data::Arrays arrays = files.open(sources, specs, data::DataFiles::Purpose::Training);
  files.refuseMisspelt(specs, arrays);
  for (const std::string &text : files.describeUnused())
    notify(text);
  samples.emplace(specs, arrays, folder.whyWhole());
  if (samples->fitsOneCall()) {
    const std::span<const DLTensor> whole = samples->whole();
    inputs.assign(whole.begin(), whole.end());
    return;
  }
  samples->splitIntoBatches();
  nextInputs();
  nextSample = 0;
}

void Stepper::drawInputs(const CompiledFolder &folder, const StepOptions &options) {
  const gradc_program *program = trainer.program();
  const std::vector<int64_t> extents = resolveExtents(program, chooseDimensions(program, options));
  rt::Shape rest = extents;
  for (const gradc_tensor_info &input : describe(program, GRADC_INPUT)) {
    limits.push_back(
        folder.manifest().at("inputs").at(inputs.size()).value("index_limit", int64_t{0}));
    // A target may have to be a probability.
    inputs.push_back(draw(input.type, rest.first(input.rank), input.loss_only != 0 ? 0 : -1));
    rest = rest.subspan(input.rank);
  }
}

/// Integers that index nothing are 1, which suits masks and divisors.
DLTensor Stepper::draw(gradc_type type, rt::Shape shape, double lowest) {
  data::Buffer &buffer = buffers.emplace_back(type, shape);
  std::uniform_real_distribution<double> uniform(lowest, 1);
  if (rt::isFloat(buffer.type))
    for (size_t at = 0; at < buffer.bytes.size(); at += rt::elementBytes(buffer.type))
      rt::storeFloat(buffer.type, &buffer.bytes[at], uniform(random));
  else
    fillIntegers(buffer, [] { return 1; });
  return buffer.view();
}

void Stepper::nextInputs() {
  if (samples && !samples->fitsOneCall()) {
    std::vector<int64_t> indices(samples->batchAxis().max);
    for (int64_t &index : indices)
      index = nextSample++ % samples->count();
    const std::span<const DLTensor> batch = samples->batch({indices});
    data::requireUnchangedFiles();
    inputs.assign(batch.begin(), batch.end());
  }
  // Indices are drawn for each step, or the same few rows of a table would stay in the cache.
  for (size_t i = 0; i < limits.size(); ++i)
    if (const int64_t lowest = hasBlank ? 1 : 0;
        limits[i] > lowest && !rt::isFloat(buffers[i].type))
      fillIntegers(buffers[i], [&] { return lowest + (random() % (limits[i] - lowest)); });
}

void Stepper::step() {
  if (hasLoss) {
    loss = (hasOptimizer ? trainer.step(inputs) : trainer.trainStep(inputs)).loss;
  } else if (hasGradients) {
    RunState state = trainer.forward(inputs);
    for (size_t i = 0; i < seeds.size(); ++i) // A shape may depend on data.
      if (seeds[i].data != nullptr)
        throwIfFailed(gradc_last_output_shape(trainer.handle(), i, seeds[i].shape, seeds[i].ndim));
    trainer.backward(state, seeds);
    if (hasOptimizer)
      trainer.optimizerStep();
  } else {
    trainer.infer(inputs, {});
  }
  trainer.zeroGrad();
}

std::string Stepper::description() const {
  if (!hasGradients)
    return "inference";
  return hasOptimizer ? "forward, backward, update" : "forward, backward";
}

bool Stepper::atLargestDimensions() const {
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!std::equal(inputs[i].shape, inputs[i].shape + inputs[i].ndim,
                    trainer.program()->inputs[i]->max_shape))
      return false;
  return true;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

} // namespace gradc::tools
