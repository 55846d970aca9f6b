#include "runtime/trainer/State.h"

#include "runtime/platform/Cpu.h"
#include "runtime/platform/Threads.h"
#include "runtime/trainer/Settings.h"

#include <utility>

namespace gradc::rt {
namespace {

Program runnableProgram(const gradc_program *descriptor) {
  Program program = bestVariant(Program(descriptor));
  requireCpuFeatures(program);
  program.sortNames();
  return program;
}

gradc_options withThreadCount(gradc_options options) {
  options.threads = static_cast<int>(threadCount(options));
  return options;
}

} // namespace

State::State(const gradc_program *descriptor, const gradc_options &requested)
    : program(runnableProgram(descriptor)), options(withThreadCount(requested)),
      plan(program, options), device(openDevice(program, options)),
      block(options, plan.sizes.total_bytes, device.get(), plan.parts),
      loaded(program.parameters().size()), missingWeights(loaded.size()),
      momentsAreZero(block.startsZeroed()), zerosAreZero(block.startsZeroed()),
      parameters(addresses(plan.parameters)), gradients(addresses(plan.gradients)),
      moments{addresses(plan.moments[0]), addresses(plan.moments[1])},
      settings(defaultSettings(program)), lrScales(parameters.size(), 1) {
  for (const MemoryPlan::SparseTable &table : plan.sparseTables)
    rowGradients.emplace_back(*program.parameters()[table.parameter], table, block.data(),
                              device.get());
  for (const gradc_abi_tensor *tensor : program.parameters())
    base.emplace_back(*tensor);
}

State::Table State::addresses(const MemoryPlan::Table &offsets) const {
  Table table;
  for (const std::optional<size_t> offset : offsets)
    table.push_back(offset ? at(*offset) : nullptr);
  return table;
}

std::byte *State::workspaceFor(const gradc_abi_entry &entry) {
  if (const size_t bytes = MemoryPlan::workspaceOf(entry) + 1;
      device && bytes > workspaceTwinBytes) {
    workspaceTwin.reset();
    workspaceTwin = device->addTwin(at(plan.workspace), bytes);
    workspaceTwinBytes = bytes;
  }
  return at(plan.workspace);
}

void State::copy(void *to, const void *from, size_t bytes) const {
  if (device)
    device->copy(to, from, bytes);
  else
    std::memcpy(to, from, bytes);
}

void State::zero(Region region) const {
  if (device)
    device->zero(at(region.offset), region.bytes);
  else
    std::memset(at(region.offset), 0, region.bytes);
}

StoredTensor State::parameter(size_t index) const {
  const gradc_abi_tensor &tensor = *program.parameters()[index];
  return {tensor, typeOf(tensor), parameters[index], device.get()};
}

StoredTensor State::gradient(size_t index) const {
  const gradc_abi_tensor &tensor = *program.parameters()[index];
  if (!hasGradient(tensor))
    fail(GRADC_INVALID_ARGUMENT, "parameter '", tensor.name, "' is frozen and has no gradient");
  return {tensor, typeOf(tensor), gradients[index], device.get()};
}

StoredTensor State::moment(size_t which, size_t index) const {
  const gradc_abi_tensor &tensor = *program.parameters()[index];
  return {tensor, momentTypeOf(tensor), moments[which][index], device.get()};
}

void State::requireWeights() const {
  for (size_t i = 0; missingWeights != 0 && i < loaded.size(); ++i)
    requireWeight(i);
}

void State::requireWeight(size_t index) const {
  if (!loaded[index])
    fail(GRADC_INVALID_STATE, "parameter '", program.parameters()[index]->name,
         "' has no value yet: load or set the weights first");
}

void State::beforeWrite(size_t index, bool mayBeInitial) {
  base[index].beforeWrite(parameter(index), mayBeInitial && !loaded[index]);
}

void State::markWritten(size_t index) {
  if (!loaded[index])
    --missingWeights;
  loaded[index] = true;
  accumulation.statisticsBackedUp &= !hasFlag(*program.parameters()[index], GRADC_ABI_STATISTIC);
  ++version;
  frozenVersion += hasGradient(*program.parameters()[index]) ? 0 : 1;
}

void State::resetOptimizer() {
  forgetMoments();
  progress.step = 0;
  progress.skipped = 0;
}

void State::prepareMoments() {
  if (!hasMoments && !momentsAreZero)
    zero(plan.allMoments);
  momentsAreZero = false;
}

void State::prepareGradients() {
  if (std::exchange(accumulation.started, true))
    return;
  zero(plan.denseGradients);
  for (RowGradient &table : rowGradients)
    table.clear();
}

void *State::zeros() {
  if (!std::exchange(zerosAreZero, true))
    zero(plan.zeros);
  return at(plan.zeros.offset);
}

void State::backUpStatistics() {
  if (std::exchange(accumulation.statisticsBackedUp, true))
    return;
  for (size_t i = 0; i < parameters.size(); ++i)
    if (const auto backup = plan.statisticBackups[i])
      copy(at(*backup), parameters[i], parameter(i).bytes());
}

void State::restoreStatistics() {
  for (size_t i = 0; accumulation.statisticsBackedUp && i < parameters.size(); ++i)
    if (const auto backup = plan.statisticBackups[i])
      copy(parameters[i], at(*backup), parameter(i).bytes());
}

} // namespace gradc::rt
