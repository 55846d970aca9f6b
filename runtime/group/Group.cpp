#include "runtime/group/Group.h"

#include "runtime/trainer/Settings.h"
#include "support/Hash.h"

#include <algorithm>

namespace gradc::rt {
namespace {

std::span<std::byte> bytesOf(auto &object) { return std::as_writable_bytes(std::span(&object, 1)); }

std::span<std::byte> bytesAt(void *start, size_t count) {
  return {static_cast<std::byte *>(start), count};
}

/// Of all that must be equal for members to exchange their memory as it lies.
uint64_t fingerprint(const Program &program) {
  Hash hash;
  hash.add(program.optimizerName()).add(concat(program.lossPartCount()));
  for (const gradc_abi_tensor *tensor : program.parameters()) {
    const Shape order(tensor->storage_order, tensor->storage_order == nullptr ? 0 : tensor->rank);
    hash.add(tensor->name).add(concat(typeOf(*tensor), maxShape(*tensor), order, tensor->flags));
  }
  return hash.value();
}

} // namespace

Group::Group(const gradc_group &members, State &state)
    : state(state), exchange(members, state.parameters.size()),
      addsGradients(members.add_gradients != 0), fields(FirstTable + state.rowGradients.size()),
      reports(exchange.size() * fields) {
  const Tensors parameters = state.program.parameters();
  size_t statisticCount = 0;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const gradc_abi_tensor &tensor = *parameters[i];
    if (hasFlag(tensor, GRADC_ABI_ROW_SPARSE)) {
      touchedRows.resize(std::max<size_t>(touchedRows.size(), (tensor.max_shape[0] / 64) + 1));
    } else if (hasGradient(tensor)) {
      denseGradients.emplace_back(typeOf(tensor), bytesAt(state.gradients[i], maxBytes(tensor)));
    } else if (hasFlag(tensor, GRADC_ABI_STATISTIC)) {
      statistics.emplace_back(typeOf(tensor), bytesAt(state.parameters[i], maxBytes(tensor)));
      statisticCount += elementCount(maxShape(tensor));
    }
  }
  weightedStatistics.resize(statisticCount);
  for (size_t i = 0; i < state.rowGradients.size(); ++i) {
    state.rowGradients[i].clear();
    state.rowGradients[i].reserve(state.plan.sparseTables[i].capacity * exchange.size(),
                                  state.options);
  }
  requireEqualPrograms();
  copyFirstMember();
}

void Group::fetch(std::span<std::byte> bytes) const {
  if (state.device && !bytes.empty())
    state.device->download(bytes.data(), bytes.size());
}

void Group::send(std::span<std::byte> bytes) const {
  if (state.device && !bytes.empty())
    state.device->upload(bytes.data(), bytes.size());
}

void Group::requireEqualPrograms() {
  const auto own = static_cast<int64_t>(fingerprint(state.program) ^ (addsGradients ? 1 : 0));
  std::vector<int64_t> all;
  exchange.gather({&own, 1}, exchange.rank(), exchange.size(), [&](std::span<int64_t> piece) {
    all.insert(all.end(), piece.begin(), piece.end());
  });
  if (const auto other = std::ranges::adjacent_find(all, std::not_equal_to()); other != all.end())
    fail(GRADC_INCOMPATIBLE, "the programs of rank 0 and rank ", other - all.begin() + 1,
         " differ: give each member a rank of its own, and the same model and flags");
}

std::vector<size_t> Group::parametersToCopy() {
  const Tensors parameters = state.program.parameters();
  std::vector<double> differences(parameters.size(), 1);
  if (std::ranges::any_of(parameters, [](const auto *tensor) { return isMapped(*tensor); })) {
    std::vector<uint64_t> own(parameters.size());
    for (size_t i = 0; i < own.size(); ++i)
      if (isMapped(*parameters[i]) && state.hasWeight(i))
        own[i] = state.base[i].digest(state.parameter(i));
    std::vector<uint64_t> first = own;
    exchange.broadcast(std::as_writable_bytes(std::span(first)));
    for (size_t i = 0; i < own.size(); ++i)
      differences[i] = own[i] == 0 || own[i] != first[i] ? 1 : 0;
    addUp(differences);
  }
  std::vector<size_t> indices;
  for (size_t i = 0; i < differences.size(); ++i)
    if (differences[i] != 0)
      indices.push_back(i);
  return indices;
}

void Group::copyFirstMember() {
  struct {
    gradc_settings settings;
    gradc_progress progress;
    bool hasMoments;
    bool hasWeights;
  } first{state.settings, state.progress, state.hasMoments, true};
  for (size_t i = 0; i < state.parameters.size(); ++i)
    first.hasWeights &= state.hasWeight(i);
  exchange.broadcast(bytesOf(first));
  if (!first.hasWeights)
    fail(GRADC_INVALID_STATE, "rank 0 has no weights to give the group: load or set them first");

  const auto copy = [&](std::span<std::byte> bytes) {
    if (exchange.rank() == 0)
      fetch(bytes);
    exchange.broadcast(bytes);
    if (exchange.rank() != 0)
      send(bytes);
  };
  for (const size_t i : parametersToCopy()) {
    const size_t bytes = state.ownParameter(i).bytes();
    state.unmap(i);
    state.beforeWrite(i, false);
    copy(bytesAt(state.parameters[i], bytes));
    state.markWritten(i);
  }
  if (first.hasMoments) {
    state.prepareMoments();
    copy(bytesAt(state.at(state.plan.allMoments.offset), state.plan.allMoments.bytes));
  }
  exchange.broadcast(std::as_writable_bytes(std::span(state.lrScales)));
  for (const double factor : state.lrScales)
    validateLrScale(state.program, factor);
  state.hasMoments = first.hasMoments;
  state.settings = first.settings;
  state.progress = first.progress;
}

void Group::addUp(std::span<double> values) try {
  exchange.sum(GRADC_FLOAT64, std::as_writable_bytes(values));
} catch (...) {
  exchange.discard();
  state.accumulation = {};
  throw;
}

double Group::firstMembers(double value) {
  exchange.broadcast(bytesOf(value));
  return value;
}

int64_t Group::ownKey(int64_t randomKey) const {
  if (exchange.rank() == 0)
    return randomKey;
  return static_cast<int64_t>(
      Hash().add(bytesOf(randomKey)).add(std::to_string(exchange.rank())).value());
}

double Group::total(size_t field, size_t end) const {
  double sum = 0;
  for (size_t member = 0; member < std::min(end, exchange.size()); ++member)
    sum += reported(member, field);
  return sum;
}

void Group::shareReports() {
  const Accumulation &sum = state.accumulation;
  std::ranges::fill(reports, 0);
  double *own = &reports[exchange.rank() * fields];
  own[Started] = sum.started ? 1 : 0;
  own[Step] = static_cast<double>(state.progress.step);
  own[Passes] = static_cast<double>(state.progress.passes);
  own[Loss] = sum.loss;
  own[LossWeight] = sum.lossWeight;
  own[Divisor] = sum.divisor;
  for (size_t i = 0; sum.started && i < state.rowGradients.size(); ++i)
    own[FirstTable + i] = static_cast<double>(state.rowGradients[i].count());
  exchange.sum(GRADC_FLOAT64, std::as_writable_bytes(std::span(reports)));
}

void Group::requireUpdate() const {
  if (total(Started) == 0)
    fail(GRADC_INVALID_STATE, "no member has gradients: call train_step or backward first");
  for (size_t member = 1; member < exchange.size(); ++member)
    if (reported(member, Step) != reported(0, Step))
      fail(GRADC_INVALID_STATE, "rank 0 is at step ", reported(0, Step), " and rank ", member,
           " at step ", reported(member, Step),
           ": join the group again after loading a checkpoint");
}

/// Afterwards all members store the same rows, so their sums add up as any tensor does.
void Group::widenToAllRows(size_t table) {
  RowGradient &gradient = state.rowGradients[table];
  gradient.fetchStored();
  std::ranges::fill(touchedRows, 0);
  exchange.gather({gradient.rows().numbers, static_cast<size_t>(gradient.count())},
                  static_cast<size_t>(total(FirstTable + table, exchange.rank())),
                  static_cast<size_t>(total(FirstTable + table)), [&](std::span<int64_t> rows) {
                    for (const int64_t row : rows)
                      touchedRows.at(row / 64) |= uint64_t{1} << (row % 64);
                  });
  gradient.widen(touchedRows, state.options);
}

void Group::sumGradients() {
  state.prepareGradients();
  for (const auto &[type, bytes] : denseGradients) {
    fetch(bytes);
    exchange.add(type, bytes);
  }
  for (size_t i = 0; const RowGradient &table : state.rowGradients) {
    widenToAllRows(i++);
    exchange.add(typeOf(*state.program.parameters()[table.parameter()]), table.sums());
  }
  exchange.flush();
  for (const auto &[type, bytes] : denseGradients)
    send(bytes);
  for (const RowGradient &table : state.rowGradients)
    table.sendStored();
}

/// Members count as their gradients do, which makes a running mean that of the whole batch.
void Group::averageStatistics() {
  const Field weight = total(Divisor) > 0 ? Divisor : Started;
  const double share = reported(exchange.rank(), weight) / total(weight);
  const std::span all = std::as_writable_bytes(std::span(weightedStatistics));
  std::byte *next = all.data();
  for (const auto &[type, bytes] : statistics) {
    fetch(bytes);
    const size_t count = bytes.size() / elementBytes(type);
    convertFloats(GRADC_FLOAT64, next, type, bytes.data(), count, share);
    next += count * sizeof(double);
  }
  exchange.sum(GRADC_FLOAT64, all);

  if (state.settings.skip_non_finite != 0)
    state.backUpStatistics();
  next = all.data();
  for (const auto &[type, bytes] : statistics) {
    const size_t count = bytes.size() / elementBytes(type);
    convertFloats(type, bytes.data(), GRADC_FLOAT64, next, count);
    next += count * sizeof(double);
    send(bytes);
  }
}

void Group::reduce() try {
  shareReports();
  requireUpdate();
  sumGradients();
  averageStatistics();

  Accumulation &sum = state.accumulation;
  sum.reduced = true;
  sum.loss = total(Loss);
  sum.lossWeight = total(LossWeight);
  sum.divisor = total(Divisor);
  if (sum.divisor == 0 && !addsGradients)
    sum.divisor = total(Started);
  // With one count for all, rank 0's checkpoint holds the random state of each.
  for (size_t member = 0; member < exchange.size(); ++member)
    state.progress.passes =
        std::max(state.progress.passes, static_cast<int64_t>(reported(member, Passes)));
} catch (...) {
  exchange.discard();
  state.accumulation = {};
  throw;
}

} // namespace gradc::rt
