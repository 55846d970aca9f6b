// The part of Trainer that makes several batches equal one large one.
#include "runtime/trainer/Trainer.h"

namespace gradc::rt {

gradc_result Trainer::weightedTrainStep(Views inputs, double scale) {
  bind(GRADC_TRAINING, inputs);
  if (!lossParts.empty())
    log.begin(arguments, settings.random_key, scale);
  if (state.program->abi_version < 3) {
    runWeightedInHalves(scale);
  } else {
    beginPass(scale);
    settings.weighted = 1;
    run(Entry::Train);
  }
  recordPass(results, scale * results.loss_weight);
  state.accumulation.divisor += results.loss_weight;
  if (!lossParts.empty())
    log.finish(lossParts);
  return lossResult(results);
}

/// A stored object of an earlier version has to stop where the batch's weight is known.
void Trainer::runWeightedInHalves(double scale) {
  const gradc_abi_entry &partial = state.program.require(Entry::Partial);
  bindBackward({}, {});
  const int64_t yield = Partitions(partial).yield();
  for (int64_t partition = 0; partition < partial.partition_count; ++partition) {
    if (partition == yield)
      beginPass(scale * results.loss_weight);
    run(partial, partition);
  }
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
    runPrefix(GRADC_TRAINING);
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
