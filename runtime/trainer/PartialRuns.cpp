// The part of Trainer that runs ranges of the entry "partial".
#include "runtime/trainer/Trainer.h"

#include <algorithm>

namespace gradc::rt {

void Trainer::requireUsable(const gradc_run_state &from) const {
  if (from.trainer != identity)
    fail(GRADC_INVALID_ARGUMENT, "the run state comes from another trainer");
  if (from.used)
    fail(GRADC_INVALID_STATE, "the run state has been used: run forward again");
  if (from.version != (from.reusable ? state.frozenVersion : state.version))
    fail(GRADC_INVALID_STATE, "the parameters changed after this forward run: run forward again");
}

void Trainer::bindRange(const gradc_run_state *from, int64_t end, const RangeTensors &tensors) {
  const Partitions partitions(state.program.require(Entry::Partial));
  const int64_t begin = from == nullptr ? 0 : from->next;
  state.requireWeights();
  if (from == nullptr || partitions.any(begin, end, GRADC_ABI_READS_INPUTS)) {
    arguments.bindInputs(tensors.inputs, Arguments::Labels::Needed);
    if (from != nullptr && arguments.dimensions != from->dimensions)
      fail(GRADC_INVALID_ARGUMENT, "the inputs have other shapes than those that the run began on");
  } else {
    arguments.restore(from->dimensions);
    std::ranges::fill(arguments.inputs, nullptr);
  }
  bindResults(tensors.outputs);
  if (from != nullptr)
    std::ranges::copy(from->computed, computed().begin());
  if (end <= partitions.yield())
    return;
  if (begin >= partitions.yield())
    arguments.settleOutputs(dimensions);
  bindBackward(tensors.outputGradients, tensors.inputGradients);
  for (size_t i = 0; i < tensors.outputGradients.size() && begin < partitions.yield(); ++i)
    if (const gradc_abi_tensor &output = *state.program.outputs()[i];
        hasComputedShape(output) && tensors.outputGradients[i].data != nullptr)
      fail(GRADC_INVALID_ARGUMENT, "the shape of output '", output.name,
           "' depends on data, so it takes a gradient only once the forward part has run");
}

gradc_result Trainer::runRange(gradc_run_state *from, int64_t end, const RangeTensors &tensors,
                               gradc_run_state *to) {
  const gradc_abi_entry &partial = state.program.require(Entry::Partial);
  const Partitions partitions(partial);
  const int64_t begin = from == nullptr ? 0 : from->next;
  const bool finishes = end == partial.partition_count;
  if (from != nullptr)
    requireUsable(*from);
  if (end <= begin || end > partial.partition_count)
    fail(GRADC_INVALID_ARGUMENT, "a range that starts at partition ", begin, " must end at ",
         begin + 1, "..", partial.partition_count, ", not at ", end);
  if (end > partitions.yield()) {
    if (state.settings.average_batches != 0)
      fail(GRADC_INVALID_STATE, "backward cannot average batches: turn average_batches off");
    requireFiniteScale(tensors.lossScale);
    requireRoomForPass();
  }
  bindRange(from, end, tensors);

  // A pass begins, with masks of its own, where it leaves the part that training does not change.
  const bool continuesPass = from != nullptr && !from->reusable;
  const bool reusable = partitions.isReusable(end);
  Block kept = to != nullptr && reusable ? state.allocate(partitions.savedBytes(end)) : Block();
  if (continuesPass) {
    settings.random_key = from->randomKey;
    results = from->results;
    from->used = true;
    spareSaved = std::move(from->saved);
    from->saved = {};
  } else if (spareSaved.data() == nullptr) {
    spareSaved = state.allocate(partial.saved_bytes);
  }
  if (from != nullptr && from->reusable)
    state.copy(spareSaved.data(), from->saved.data(), partitions.savedBytes(begin));
  if (begin < partitions.yield() && state.settings.skip_non_finite != 0)
    state.backUpStatistics();

  beginPass(tensors.lossScale);
  for (int64_t partition = begin; partition < end; ++partition)
    run(partial, partition, spareSaved.data());
  state.progress.passes += continuesPass || reusable ? 0 : 1;
  if (begin < partitions.yield() && end >= partitions.yield()) {
    arguments.settleOutputs(dimensions);
    staging.deliverOutputs();
  }
  if (finishes) {
    staging.deliverInputGradients();
    recordPass(results, tensors.lossScale);
  }
  if (to != nullptr && !finishes) {
    if (reusable)
      state.copy(kept.data(), spareSaved.data(), partitions.savedBytes(end));
    *to = {.trainer = identity,
           .version = reusable ? state.frozenVersion : state.version,
           .next = end,
           .reusable = reusable,
           .randomKey = settings.random_key,
           .dimensions = arguments.dimensions,
           .computed = {computed().begin(), computed().end()},
           .results = results,
           .saved = std::move(reusable ? kept : spareSaved)};
  }
  return lossResult(results);
}

gradc_result Trainer::forward(Views inputs, Views outputs, gradc_run_state &runState) {
  const Partitions partitions(state.program.require(Entry::Partial));
  return runRange(nullptr, partitions.yield(), {.inputs = inputs, .outputs = outputs}, &runState);
}

void Trainer::backward(gradc_run_state &runState, Views outputGradients, double lossScale,
                       Views inputGradients) {
  runRange(&runState, state.program.require(Entry::Partial).partition_count,
           {.outputGradients = outputGradients,
            .inputGradients = inputGradients,
            .lossScale = lossScale},
           nullptr);
}

} // namespace gradc::rt
