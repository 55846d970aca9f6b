#include "runtime/program/Staging.h"

#include <utility>

namespace gradc::rt {

Staging::Staging(State &state, Arguments &arguments) : state(state), arguments(arguments) {
  if (!state.device)
    return;
  arguments.device = state.options.device;
  outputs.reserve(arguments.outputs.size());
  inputGradients.reserve(arguments.inputs.size());
}

void Staging::stageForward() {
  if (!state.device)
    return;
  copyIn(GRADC_INPUT, arguments.inputs, state.plan.stagedInputs, !awaitDeviceTensors());
  redirect(GRADC_OUTPUT, arguments.outputs, state.plan.outputs, outputs);
}

void Staging::stageBackward() {
  if (!state.device)
    return;
  awaitDeviceTensors();
  copyIn(GRADC_OUTPUT, arguments.outputGradients, state.plan.stagedOutputGradients, false);
  redirect(GRADC_INPUT, arguments.inputGradients, state.plan.inputGradients, inputGradients);
}

bool Staging::awaitDeviceTensors() {
  if (arguments.hasDeviceTensors)
    state.device->awaitApplication();
  return std::exchange(arguments.hasDeviceTensors, false);
}

size_t Staging::bytesOf(gradc_kind kind, size_t index) const {
  return elementCount(arguments.shape(kind, index)) *
         elementBytes(typeOf(*state.program.tensors(kind)[index]));
}

void Staging::copyIn(gradc_kind kind, std::span<void *> table, const MemoryPlan::Table &places,
                     bool fromHost) {
  for (size_t i = 0; i < table.size(); ++i) {
    if (table[i] == nullptr || table[i] == state.at(state.plan.zeros.offset))
      continue;
    if (fromHost)
      state.device->stage(state.at(*places[i]), state.at(*state.plan.landedInputs[i]), table[i],
                          bytesOf(kind, i), maxBytes(*state.program.inputs()[i]));
    else
      state.device->copy(state.at(*places[i]), table[i], bytesOf(kind, i));
    table[i] = state.at(*places[i]);
  }
}

void Staging::redirect(gradc_kind kind, std::span<void *> table, const MemoryPlan::Table &places,
                       std::vector<Delivery> &deliveries) {
  deliveries.clear();
  for (size_t i = 0; i < table.size(); ++i) {
    if (!places[i] || table[i] == state.at(*places[i]))
      continue;
    deliveries.push_back({table[i], state.at(*places[i]), bytesOf(kind, i)});
    table[i] = state.at(*places[i]);
  }
}

void Staging::deliver(std::span<const Delivery> deliveries) const {
  for (const Delivery &delivery : deliveries)
    state.device->copy(delivery.to, delivery.from, delivery.bytes);
}

} // namespace gradc::rt
