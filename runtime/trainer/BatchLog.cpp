#include "runtime/trainer/BatchLog.h"

#include <algorithm>
#include <cmath>

namespace gradc::rt {

BatchLog::BatchLog(State &state) : state(state), sums(state.program.lossPartCount()) {
  for (const size_t offset : state.plan.loggedBatches)
    addRoom(state.at(offset));
}

void BatchLog::addRoom(std::byte *inputs) {
  room.push_back({inputs, std::vector<int64_t>(state.program->dimension_count),
                  std::vector<gradc_abi_loss_part>(sums.size())});
}

void BatchLog::begin(const Arguments &arguments, int64_t randomKey, double scale) {
  const size_t next = state.accumulation.loggedBatches;
  if (next == room.size())
    addRoom(overflow.emplace_back(state.allocate(state.plan.batchBytes)).data());
  if (next == 0)
    version = state.version;
  Batch &batch = room[next];
  for (size_t i = 0; i < arguments.inputs.size(); ++i)
    if (const size_t count = elementCount(arguments.shape(GRADC_INPUT, i)); count != 0)
      state.copy(batch.inputs + *state.plan.loggedInputs[i], arguments.inputs[i],
                 count * elementBytes(typeOf(*state.program.inputs()[i])));
  std::ranges::copy(arguments.dimensions, batch.dimensions.begin());
  batch.randomKey = randomKey;
  batch.scale = scale;
}

void BatchLog::finish(std::span<const gradc_abi_loss_part> parts) {
  Batch &batch = room[state.accumulation.loggedBatches++];
  for (size_t i = 0; i < parts.size(); ++i)
    batch.parts[i] = {parts[i].loss, parts[i].weight, parts.front().weight};
}

void BatchLog::restore(const Batch &batch, Arguments &arguments) const {
  arguments.restore(batch.dimensions);
  for (size_t i = 0; i < arguments.inputs.size(); ++i)
    arguments.inputs[i] = batch.inputs + *state.plan.loggedInputs[i];
}

bool BatchLog::canReplay() const {
  const Accumulation &sum = state.accumulation;
  return sum.loggedBatches != 0 && !sum.edited && !sum.reduced && version == state.version;
}

std::span<double> BatchLog::totals() {
  std::ranges::fill(sums, 0);
  for (const Batch &batch : batches())
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] += batch.parts[i].weight;
  return sums;
}

bool BatchLog::rescale(std::span<const double> wanted) {
  constexpr double tolerance = 1e-9;
  const auto reference = std::ranges::find_if(wanted, [](double total) { return total > 0; });
  if (reference == wanted.end())
    return false;
  bool changed = false;
  state.accumulation.divisor = 0;
  for (Batch &batch : batches()) {
    state.accumulation.divisor += batch.parts[reference - wanted.begin()].weight;
    for (size_t i = 0; i < wanted.size(); ++i) {
      gradc_abi_loss_part &part = batch.parts[i];
      const double scale = part.weight * *reference / wanted[i];
      if (part.weight > 0 && std::abs(scale - part.scale) > tolerance * scale) {
        part.scale = scale;
        changed = true;
      }
    }
  }
  return changed;
}

} // namespace gradc::rt
