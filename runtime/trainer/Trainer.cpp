#include "runtime/trainer/Trainer.h"

#include "runtime/trainer/Settings.h"

#include <algorithm>
#include <cmath>

namespace gradc::rt {
namespace {

using Labels = Arguments::Labels;

constexpr double notMeasured = -1;

uint64_t nextIdentity() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

/// A device allocates whatever a frame points at.
gradc_abi_frame withoutUnusedTables(gradc_abi_frame frame, const Program &program,
                                    const gradc_abi_entry &entry) {
  const auto isOneOf = [&](auto... kinds) { return ((program.find(kinds) == &entry) || ...); };
  using enum Entry;
  if (!isOneOf(Infer, Evaluate, Partial))
    frame.outputs = nullptr;
  if (!isOneOf(Partial))
    frame.output_gradients = nullptr;
  if (isOneOf(Infer, Evaluate, EvaluateLoss, Step, StepStateless, TrainFeatures, EvaluateFeatures))
    frame.gradients = frame.gradient_rows = nullptr;
  if (!isOneOf(Optimize, Step))
    frame.first_moments = frame.second_moments = nullptr;
  return frame;
}

/// Whether running it may change a parameter by what it reads of the frozen ones.
bool updates(const Program &program, const gradc_abi_entry &entry) {
  const auto isOneOf = [&](auto... kinds) { return ((program.find(kinds) == &entry) || ...); };
  return isOneOf(Entry::Step, Entry::StepStateless) ||
         (isOneOf(Entry::Train, Entry::Partial) &&
          std::ranges::any_of(program.parameters(), [](const gradc_abi_tensor *parameter) {
            return hasFlag(*parameter, GRADC_ABI_STATISTIC);
          }));
}

/// Features are for one call, even if that fails before it reads them.
struct FeaturesUsedUp {
  ~FeaturesUsedUp() { given.reset(); }
  std::optional<size_t> &given;
};

gradc_result afterUpdate(gradc_result result, const gradc_abi_settings &settings) {
  result.learning_rate = settings.learning_rate;
  result.updated = 1;
  return result;
}

} // namespace

gradc_result Trainer::lossResult(double loss, double weight) {
  return {.loss = loss,
          .loss_weight = weight,
          .gradient_norm = notMeasured,
          .finite = static_cast<int>(std::isfinite(loss))};
}

void Trainer::requireFiniteScale(double scale) {
  if (!std::isfinite(scale))
    fail(GRADC_INVALID_ARGUMENT, "the scale of the loss is ", scale, ", but must be finite");
}

Trainer::Trainer(const gradc_program *descriptor, const gradc_options &options)
    : state(descriptor, options), hostCalls(state.program, options), identity(nextIdentity()),
      threads(state.options, state.at(state.plan.workerScratch), state.plan.workerStride),
      arguments(state.program), staging(state, arguments),
      spareOutputs(state.addresses(state.plan.outputs)),
      ownInputGradients(state.addresses(state.plan.inputGradients)),
      features(state.addresses(state.plan.features)), zeroGradients(spareOutputs.size()),
      gradients(state.gradients), gradientRows(gradients.size()),
      dimensions(arguments.dimensions.size() + state.rowGradients.size() +
                 state.program.computedCount()),
      lastPass(state.program), rates(gradients.size()), lossParts(state.program.lossPartCount()) {
  // Starts the threads now, so that not even the first step allocates.
  if (!state.device)
    threads.run([](const gradc_abi_frame *) { return int64_t{0}; }, {});
}

void Trainer::run(const gradc_abi_entry &entry, int64_t partition, void *saved) {
  if (state.changedFile())
    state.failForChange(/*wasUpdated=*/false);
  std::byte *workspace = state.workspaceFor(entry);
  std::ranges::copy(arguments.dimensions, dimensions.begin());
  // A device replays work for equal dimensions, which those of an earlier call would spoil.
  if (partition == 0)
    std::ranges::fill(computed(), 0);
  gradc_abi_frame frame{.dimensions = dimensions.data(),
                        .inputs = arguments.inputs.data(),
                        .outputs = arguments.outputs.data(),
                        .input_gradients = arguments.inputGradients.data(),
                        .output_gradients = arguments.outputGradients.data(),
                        .parameters = state.parameters.data(),
                        .gradients = gradients.data(),
                        .first_moments = state.moments[0].data(),
                        .second_moments = state.moments[1].data(),
                        .settings = &settings,
                        .results = &results,
                        .saved =
                            saved != nullptr ? saved : workspace + MemoryPlan::savedOffset(entry),
                        .scratch = workspace,
                        .runtime = this,
                        .gradient_rows = gradientRows.data(),
                        .rates = rates.data(),
                        .loss_parts = lossParts.data(),
                        .features = features.data()};
  frame.parallel = [](const gradc_abi_frame *frame, gradc_abi_task task, const void *closure,
                      int64_t maxWorkers) {
    static_cast<Trainer *>(frame->runtime)->threads.launch(task, closure, maxWorkers);
  };
  frame.page = [](const gradc_abi_frame *frame, int64_t action, const void *start, int64_t bytes) {
    static_cast<Trainer *>(frame->runtime)->state.page(action, start, bytes);
  };
  if (trace != nullptr)
    frame.trace = [](const gradc_abi_frame *frame, int64_t launch) {
      const auto &trainer = *static_cast<Trainer *>(frame->runtime);
      trainer.trace(trainer.traceContext, launch);
    };
  frame.host = [](const gradc_abi_frame *frame, int64_t call, void *const *data,
                  const int64_t *extents) {
    auto &trainer = *static_cast<Trainer *>(frame->runtime);
    return trainer.threads.inCallerMode([&] { return trainer.hostCalls.run(call, data, extents); });
  };
  const int64_t flags = Partitions(entry).facts(partition).flags;
  int64_t code = 0;
  if (state.device)
    code = state.device->run(entry.partitions[partition],
                             withoutUnusedTables(frame, state.program, entry),
                             (flags & GRADC_ABI_WAITS) != 0);
  else if ((flags & GRADC_ABI_CALLS_HOST) != 0)
    code = threads.runAlone(entry.partitions[partition], frame);
  else
    code = threads.run(entry.partitions[partition], frame);
  state.window.clear();
  if (state.changedFile())
    state.failForChange(updates(state.program, entry));
  if (code == GRADC_ABI_HOST_FAILED)
    hostCalls.failLatest();
  if (code != 0)
    state.program.failCheck(GRADC_INVALID_DATA, code, results.witness);
}

void Trainer::run(Entry entry) {
  const gradc_abi_entry &found = state.program.require(entry);
  results = {};
  for (int64_t partition = 0; partition < found.partition_count; ++partition)
    run(found, partition);
}

void Trainer::bind(Views inputs, Views outputs, Labels labels) {
  state.requireWeights();
  arguments.bindInputs(inputs, labels);
  bindResults(outputs);
}

void Trainer::bindResults(Views outputs) {
  arguments.bind(GRADC_OUTPUT, false, outputs, spareOutputs, arguments.outputs);
  if (!outputs.empty())
    arguments.requireSeparateOutputs();
  staging.stageForward();
  arguments.inputGradients = ownInputGradients;
  bindRows(true);
  settings = callSettings(state.settings, state.progress);
  if (group)
    settings.random_key = group->ownKey(settings.random_key);
  results = {};
}

void Trainer::bindBackward(Views outputGradients, Views inputGradients) {
  for (size_t i = 0; i < zeroGradients.size(); ++i)
    zeroGradients[i] = hasGradient(*state.program.outputs()[i]) ? state.zeros() : nullptr;
  arguments.bind(GRADC_OUTPUT, true, outputGradients, zeroGradients, arguments.outputGradients);
  arguments.bind(GRADC_INPUT, true, inputGradients, ownInputGradients, arguments.inputGradients);
  staging.stageBackward();
}

void Trainer::bindRows(bool forPass) {
  size_t dimension = arguments.dimensions.size();
  for (const RowGradient &table : state.rowGradients) {
    const RowGradient::Rows &rows =
        forPass ? table.destination(state.accumulation.started) : table.rows();
    gradients[table.parameter()] = rows.sums;
    gradientRows[table.parameter()] = rows.numbers;
    dimensions[dimension++] =
        forPass ? state.program.parameters()[table.parameter()]->max_rows : table.count();
  }
}

void Trainer::requireRoomForPass() const {
  if (state.accumulation.reduced)
    fail(GRADC_INVALID_STATE, "the stored gradients are the whole group's: call zero_grad first");
  if (state.accumulation.started)
    for (const RowGradient &table : state.rowGradients)
      table.requireRoom();
}

void Trainer::beginPass(double lossScale) {
  bindRows(true);
  settings.loss_scale = lossScale;
  settings.accumulate = static_cast<uint8_t>(state.accumulation.started);
  hasInputGradients = false;
}

void Trainer::recordPass(const gradc_abi_results &pass, double lossScale) {
  for (RowGradient &table : state.rowGradients)
    table.absorb(state.accumulation.started);
  state.accumulation.started = true;
  state.accumulation.loss += lossScale * pass.loss;
  state.accumulation.lossWeight += pass.loss_weight;
}

void Trainer::keepInputGradientShapes() {
  lastPass.restore(arguments.dimensions);
  hasInputGradients = true;
}

void Trainer::getInputGradient(size_t input, const DLTensor &value) const {
  const gradc_abi_tensor &tensor = *state.program.inputs()[input];
  if (!hasGradient(tensor))
    fail(GRADC_INVALID_ARGUMENT, "input '", tensor.name,
         "' has no gradient: compile with --input-grad");
  if (!hasInputGradients)
    fail(GRADC_INVALID_STATE, "the gradient of input '", tensor.name,
         "' is there only straight after train_step");
  const Shape shape = lastPass.shape(GRADC_INPUT, input);
  if (state.device)
    state.device->download(ownInputGradients[input],
                           elementCount(shape) * elementBytes(typeOf(tensor)));
  convertFloats(typeOf(tensor), checkedData({"the gradient of input", tensor}, value, shape),
                typeOf(tensor), static_cast<const std::byte *>(ownInputGradients[input]),
                elementCount(shape), state.accumulation.scale());
}

gradc_result Trainer::plainTrainStep(Views inputs, double scale) {
  bind(GRADC_TRAINING, inputs);
  beginPass(scale);
  run(Entry::Train);
  recordPass(results, scale);
  return lossResult(results);
}

gradc_result Trainer::trainStep(Views inputs, double scale) {
  const FeaturesUsedUp usedUp{givenFeatures[GRADC_TRAINING]};
  state.program.require(Entry::Train);
  requireFiniteScale(scale);
  requireRoomForPass();
  if (state.settings.skip_non_finite != 0)
    state.backUpStatistics();
  const gradc_result result = state.settings.average_batches != 0 ? weightedTrainStep(inputs, scale)
                                                                  : plainTrainStep(inputs, scale);
  keepInputGradientShapes();
  ++state.progress.passes;
  return result;
}

Entry Trainer::chooseUpdate(Entry withMoments, Entry stateless) const {
  return state.settings.momentum == 0 && state.program.find(stateless) != nullptr ? stateless
                                                                                  : withMoments;
}

void Trainer::update(Entry entry) {
  const bool usesMoments = entry == Entry::Optimize || entry == Entry::Step;
  if (usesMoments)
    state.prepareMoments();
  for (size_t i = 0; i < rates.size(); ++i)
    rates[i] = ratesOf(state.program, settings, state.lrScales[i]);
  run(entry);
  state.hasMoments |= usesMoments;
  state.accumulation.statisticsBackedUp = false;
  ++state.progress.step;
  ++state.version;
}

gradc_result Trainer::optimizerStep() {
  state.program.require(Entry::Optimize);
  state.requireWeights();
  requireStepsLeft(state.settings, state.progress);
  if (group)
    reduceGradients();
  settleGradients();
  const Accumulation &sum = state.accumulation;
  if (!sum.started)
    fail(GRADC_INVALID_STATE, "there are no gradients to apply: call train_step or backward first");

  settings = callSettings(state.settings, state.progress);
  bindRows(false);
  run(Entry::GradientNorm);
  gradc_result result = lossResult(sum.loss * sum.scale(), sum.lossWeight);
  // Another processor may round the norm differently, and so clip or skip differently.
  const double norm = group ? group->firstMembers(results.gradient_norm) : results.gradient_norm;
  result.gradient_norm = norm * sum.scale();
  result.finite &= static_cast<int>(std::isfinite(result.gradient_norm));
  if (result.finite == 0 && state.settings.skip_non_finite != 0) {
    state.restoreStatistics();
    ++state.progress.skipped;
    return result;
  }

  settings.gradient_scale = sum.scale();
  if (state.settings.clip_norm > 0)
    settings.gradient_scale *=
        std::min(1.0, state.settings.clip_norm / (result.gradient_norm + 1e-6));
  update(chooseUpdate(Entry::Optimize, Entry::OptimizeStateless));
  return afterUpdate(result, settings);
}

gradc_result Trainer::step(Views inputs) {
  const FeaturesUsedUp usedUp{givenFeatures[GRADC_TRAINING]};
  state.program.require(Entry::Train);
  state.program.require(Entry::Optimize);
  requireStepsLeft(state.settings, state.progress);
  const Entry fused = chooseUpdate(Entry::Step, Entry::StepStateless);
  gradc_result result{};
  if (state.accumulation.started || group) {
    trainStep(inputs, 1);
    result = optimizerStep();
  } else if (state.settings.clip_norm > 0 || state.settings.skip_non_finite != 0 ||
             state.program.find(fused) == nullptr) {
    // One batch is its own average.
    state.backUpStatistics();
    plainTrainStep(inputs, 1);
    ++state.progress.passes;
    result = optimizerStep();
  } else {
    bind(GRADC_TRAINING, inputs);
    update(fused);
    ++state.progress.passes;
    result = afterUpdate(lossResult(results), settings);
  }
  zeroGrad();
  hasInputGradients = false;
  return result;
}

gradc_result Trainer::evalStep(Views inputs, Views outputs) {
  const FeaturesUsedUp usedUp{givenFeatures[GRADC_EVALUATION]};
  state.program.require(Entry::Evaluate);
  bind(GRADC_EVALUATION, inputs, outputs);
  const bool wantsOutputs =
      std::ranges::any_of(outputs, [](const DLTensor &view) { return view.data != nullptr; });
  run(wantsOutputs || state.program.find(Entry::EvaluateLoss) == nullptr ? Entry::Evaluate
                                                                         : Entry::EvaluateLoss);
  arguments.settleOutputs(dimensions);
  staging.deliverOutputs();
  return lossResult(results);
}

void Trainer::infer(Views inputs, Views outputs) {
  bind(inputs, outputs, Labels::Ignored);
  run(Entry::Infer);
  arguments.settleOutputs(dimensions);
  staging.deliverOutputs();
}

void Trainer::setSettings(const gradc_settings &wanted) {
  validate(wanted);
  if (state.accumulation.started &&
      (wanted.average_batches != 0) != (state.settings.average_batches != 0))
    fail(GRADC_INVALID_STATE, "average_batches cannot change while gradients are stored: call "
                              "zero_grad first");
  state.settings = wanted;
}

void Trainer::joinGroup(const gradc_group *members) {
  group.reset();
  zeroGrad();
  if (members != nullptr)
    group.emplace(Group(*members, state));
}

void Trainer::reduceGradients() {
  if (!group)
    fail(GRADC_INVALID_STATE, "the trainer is in no group: call join_group first");
  if (state.accumulation.reduced)
    return;
  const std::span<double> totals = log.totals();
  if (!totals.empty()) {
    group->addUp(totals);
    settleGradients(totals);
  }
  group->reduce();
}

Shape Trainer::outputShape(Views inputs, size_t output) {
  arguments.resolve(inputs, Labels::Ignored);
  return lastOutputShape(output);
}

Shape Trainer::lastOutputShape(size_t output) const {
  if (output >= spareOutputs.size())
    fail(GRADC_INVALID_ARGUMENT, "there is no output ", output, " among ", spareOutputs.size());
  return arguments.shape(GRADC_OUTPUT, output);
}

} // namespace gradc::rt
