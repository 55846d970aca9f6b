// The part of Trainer that makes several batches equal one large one.
#include "runtime/trainer/Trainer.h"

namespace gradc::rt {

/// The weight of a batch is known only after its forward pass, so this stops between the two.
gradc_result Trainer::weightedTrainStep(Views inputs, double scale) {
  const gradc_abi_entry &partial = state.program.require(Entry::Partial);
  bind(inputs, {}, Arguments::Labels::Needed);
  bindBackward({}, {});
  if (!lossParts.empty())
    log.begin(arguments, settings.random_key, scale);
  const int64_t yield = Partitions(partial).yield();
  for (int64_t partition = 0; partition < yield; ++partition)
    run(partial, partition);
  const gradc_abi_results pass = results;
  beginPass(scale * pass.loss_weight);
  for (int64_t partition = yield; partition < partial.partition_count; ++partition)
    run(partial, partition);
  recordPass(pass, settings.loss_scale);
  state.accumulation.divisor += pass.loss_weight;
  if (!lossParts.empty())
    log.finish(lossParts);
  return lossResult(pass);
}

void Trainer::settleGradients() { settleGradients(log.totals()); }

void Trainer::settleGradients(std::span<const double> totals) {
  if (!log.canReplay() || !log.rescale(totals))
    return;
  const auto forEachStatistic = [&](const auto &copy) {
    for (size_t i = 0; i < state.parameters.size(); ++i)
      if (const auto kept = state.plan.statisticsDuringReplay[i])
        copy(state.parameters[i], state.at(*kept), state.parameter(i).bytes());
  };
  const auto finish = [&] {
    for (gradc_abi_loss_part &part : lossParts)
      part.scale = 0;
    forEachStatistic([&](void *own, void *kept, size_t bytes) { state.copy(own, kept, bytes); });
  };
  forEachStatistic([&](void *own, void *kept, size_t bytes) { state.copy(kept, own, bytes); });
  try {
    replayBatches();
  } catch (...) {
    zeroGrad();
    finish();
    throw;
  }
  finish();
}

void Trainer::replayBatches() {
  const bool hadInputGradients = hasInputGradients;
  Accumulation &sum = state.accumulation;
  sum.started = false;
  sum.loss = sum.lossWeight = 0;
  for (const BatchLog::Batch &batch : log.batches()) {
    log.restore(batch, arguments);
    bindResults({});
    settings.random_key = batch.randomKey;
    beginPass(0);
    for (size_t i = 0; i < lossParts.size(); ++i) {
      lossParts[i].scale = batch.scale * batch.parts[i].scale;
      sum.loss += lossParts[i].scale * batch.parts[i].loss;
    }
    run(Entry::Train);
    recordPass(results, 0);
  }
  hasInputGradients = hadInputGradients;
}

} // namespace gradc::rt
