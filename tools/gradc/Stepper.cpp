#include "tools/gradc/Stepper.h"

#include "runtime/api/Arguments.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Execute.h"
#include "train/data/DataFiles.h"
#include "train/data/WatchedFile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

std::vector<int64_t> chooseDimensions(const rt::Program &program, const Arguments &arguments) {
  const std::span dimensions(program->dimensions, program->dimension_count);
  std::vector<int64_t> extents;
  for (const gradc_abi_dimension *dimension : dimensions)
    extents.push_back(dimension->max);
  for (const std::string &text : arguments.all("dim")) {
    const std::string name = text.substr(0, text.rfind('='));
    const auto extent = parseInteger(text.substr(std::min(name.size() + 1, text.size())));
    if (!extent)
      throw UsageError("expected --dim NAME=N, not '", text, "'");
    const auto found = std::ranges::find(dimensions, name, &gradc_abi_dimension::name);
    if (found == dimensions.end())
      refuse("the model has no ranged dimension '", name, "'");
    if (*extent < (*found)->min || *extent > (*found)->max)
      refuse("dimension '", name, "' was compiled for ", (*found)->min, "..", (*found)->max,
             ", not ", *extent);
    extents[found - dimensions.begin()] = *extent;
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

Stepper::Stepper(const CompiledFolder &folder, const Arguments &arguments)
    : program(folder.program()), trainer(folder.makeTrainer(trainerOptions(arguments))) {
  if (arguments.has("inputs"))
    openSamples(folder, arguments.all("inputs"));
  else
    drawInputs(folder, arguments);
  if (has(rt::Entry::Train) || !has(rt::Entry::Partial))
    return;
  const Outputs outputs(trainer, inputs);
  for (size_t i = 0; i < program.outputs().size(); ++i)
    seeds.push_back(rt::hasGradient(*program.outputs()[i])
                        ? draw(outputs.buffers[i].type, outputs.buffers[i].shape, -1)
                        : DLTensor{});
}

void Stepper::openSamples(const CompiledFolder &folder, std::span<const std::string> sources) {
  auto specs = folder.inputs();
  for (data::InputSpec &spec : specs)
    spec.lossOnly = false; // A step cannot do without its labels.
  data::DataFiles files;
  const data::Arrays arrays = files.open(sources, specs, data::DataFiles::Purpose::Training);
  files.refuseMisspelt(specs, arrays);
  for (const std::string &text : files.describeUnused())
    note(text);
  samples.emplace(specs, arrays, folder.whyWhole());
  if (samples->fitsOneCall()) {
    const Inputs whole = samples->whole();
    inputs.assign(whole.begin(), whole.end());
    return;
  }
  samples->splitIntoBatches();
  nextInputs();
  nextSample = 0;
}

void Stepper::drawInputs(const CompiledFolder &folder, const Arguments &arguments) {
  rt::Arguments shapes(program);
  shapes.restore(chooseDimensions(program, arguments));
  for (size_t i = 0; i < program.inputs().size(); ++i) {
    const gradc_abi_tensor &input = *program.inputs()[i];
    limits.push_back(folder.manifest().at("inputs").at(i).value("index_limit", int64_t{0}));
    // A target may have to be a probability.
    inputs.push_back(draw(rt::typeOf(input), shapes.shape(GRADC_INPUT, i),
                          rt::hasFlag(input, GRADC_ABI_LOSS_ONLY) ? 0 : -1));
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
    const Inputs batch = samples->batch(indices);
    data::requireUnchangedFiles();
    inputs.assign(batch.begin(), batch.end());
  }
  // Indices are drawn for each step, or the same few rows of a table would stay in the cache.
  for (size_t i = 0; i < limits.size(); ++i)
    if (limits[i] > 0 && !rt::isFloat(buffers[i].type))
      fillIntegers(buffers[i], [&] { return random() % limits[i]; });
}

void Stepper::step() {
  if (has(rt::Entry::Train)) {
    loss = (has(rt::Entry::Optimize) ? trainer.step(inputs) : trainer.trainStep(inputs)).loss;
  } else if (has(rt::Entry::Partial)) {
    RunState state = trainer.forward(inputs);
    trainer.backward(state, seeds);
    if (has(rt::Entry::Optimize))
      trainer.optimizerStep();
  } else {
    trainer.infer(inputs, {});
  }
  trainer.zeroGrad();
}

std::string Stepper::description() const {
  if (!has(rt::Entry::Partial) && !has(rt::Entry::Train))
    return "inference";
  return has(rt::Entry::Optimize) ? "forward, backward, update" : "forward, backward";
}

bool Stepper::atLargestDimensions() const {
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!std::equal(inputs[i].shape, inputs[i].shape + inputs[i].ndim,
                    program.inputs()[i]->max_shape))
      return false;
  return true;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

} // namespace gradc::cli
