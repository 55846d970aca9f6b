// The part of Trainer that runs a model's frozen start, or takes what that gave before.
#include "runtime/trainer/Trainer.h"

namespace gradc::rt {
namespace {

using Labels = Arguments::Labels;

int64_t flagOfUnread(gradc_phase phase) {
  return phase == GRADC_TRAINING ? GRADC_ABI_BEHIND_TRAINING_FEATURES
                                 : GRADC_ABI_BEHIND_EVALUATION_FEATURES;
}

Entry prefixOf(gradc_phase phase) {
  return phase == GRADC_TRAINING ? Entry::TrainFeatures : Entry::EvaluateFeatures;
}

void requireFeatures(const Program &program, gradc_phase phase) {
  if (program.features(phase) == nullptr)
    program.require(prefixOf(phase));
}

} // namespace

void Trainer::runPrefix(gradc_phase phase) {
  if (state.program.features(phase) != nullptr)
    run(prefixOf(phase));
}

void Trainer::requireFeatureBytes(gradc_phase phase, size_t bytes) const {
  const size_t needed = elementCount(arguments.featureShape(phase)) *
                        elementBytes(typeOf(*state.program.features(phase)));
  if (bytes != needed)
    fail(GRADC_INVALID_ARGUMENT, "the features of these inputs take ", needed, " bytes, not ",
         bytes);
}

void Trainer::bind(gradc_phase phase, Views inputs, Views outputs) {
  if (!givenFeatures[phase]) {
    bind(inputs, outputs, Labels::Needed);
    return runPrefix(phase);
  }
  state.requireWeights();
  arguments.bindInputs(inputs, Labels::Needed);
  requireFeatureBytes(phase, *givenFeatures[phase]);
  for (size_t i = 0; i < arguments.inputs.size(); ++i)
    if (hasFlag(*state.program.inputs()[i], flagOfUnread(phase)))
      arguments.inputs[i] = nullptr;
  bindResults(outputs);
}

gradc_features_info Trainer::describeFeatures(gradc_phase phase, Views inputs) {
  gradc_features_info info{.version = state.frozenVersion};
  const gradc_abi_tensor *tensor = state.program.features(phase);
  if (tensor == nullptr)
    return info;
  arguments.resolve(inputs, Labels::Needed);
  info.sample_bytes = arguments.featureShape(phase)[1] * elementBytes(typeOf(*tensor));
  for (size_t i = 0; i < std::min<size_t>(arguments.inputs.size(), 64); ++i)
    if (hasFlag(*state.program.inputs()[i], flagOfUnread(phase)))
      info.unread_inputs |= uint64_t{1} << i;
  return info;
}

void Trainer::computeFeatures(gradc_phase phase, Views inputs, std::span<std::byte> to) {
  requireFeatures(state.program, phase);
  bind(inputs, {}, Labels::Needed);
  requireFeatureBytes(phase, to.size());
  givenFeatures[phase].reset();
  runPrefix(phase);
  state.copy(to.data(), features[phase], to.size());
}

void Trainer::useFeatures(gradc_phase phase, std::span<const std::byte> from) {
  requireFeatures(state.program, phase);
  if (const size_t most = maxBytes(*state.program.features(phase)); from.size() > most)
    fail(GRADC_INVALID_ARGUMENT, "the features of a batch take at most ", most, " bytes, not ",
         from.size());
  state.copy(features[phase], from.data(), from.size());
  givenFeatures[phase] = from.size();
}

} // namespace gradc::rt
