#include "runtime/trainer/State.h"

#include "runtime/platform/Cpu.h"
#include "runtime/platform/Pages.h"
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

gradc_options withThreadCount(const Program &program, gradc_options options) {
  options.threads = static_cast<int>(MemoryPlan::threadsFor(program, options));
  return options;
}

/// A budget leaves out the calls that hand over outputs, which may need more than the machine has.
size_t unlikelyBytes(const Program &program, const MemoryPlan &plan) {
  if (program.budget() == nullptr)
    return plan.copiesOfMapped.bytes;
  return plan.sizes.total_bytes - std::min<size_t>(plan.sizes.total_bytes, program.budget()->bytes);
}

} // namespace

State::State(const gradc_program *descriptor, const gradc_options &requested)
    : program(runnableProgram(descriptor)), options(withThreadCount(program, requested)),
      plan(program, options), device(openDevice(program, options)),
      block(options, plan.sizes.total_bytes, device.get(), plan.parts,
            unlikelyBytes(program, plan)),
      loaded(program.parameters().size()), missingWeights(loaded.size()), mappings(loaded.size()),
      momentsAreZero(block.startsZeroed()), zerosAreZero(block.startsZeroed()),
      parameters(addresses(plan.parameters)), gradients(addresses(plan.gradients)),
      moments{addresses(plan.moments[0]), addresses(plan.moments[1])},
      settings(defaultSettings(program)), lrScales(parameters.size(), 1),
      window(program.budget() == nullptr ? 0 : program.budget()->fetched_bytes) {
  for (const MemoryPlan::SparseTable &table : plan.sparseTables)
    rowGradients.emplace_back(*program.parameters()[table.parameter], table, block.data(),
                              device.get());
  for (const gradc_abi_tensor *tensor : program.parameters())
    base.emplace_back(*tensor);
  if (program.budget() != nullptr && options.allocate == nullptr) {
    const size_t inEachStep = plan.workerScratch + plan.sizes.workspace_bytes;
    avoidHugePages(std::span(block.data(), plan.sizes.total_bytes).subspan(inEachStep));
  }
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
  if (const Mapping &mapping = mappings[index]; mapping.file)
    return {tensor, mapping.plain, *mapping.file};
  return {tensor, typeOf(tensor), parameters[index], device.get()};
}

StoredTensor State::ownParameter(size_t index) const {
  const gradc_abi_tensor &tensor = *program.parameters()[index];
  if (!plan.parameters[index])
    fail(GRADC_INVALID_STATE, "the memory budget has no room for a copy of the frozen weight '",
         tensor.name,
         "': load the compiled folder's weights from their file and leave it as it is, "
         "or compile a model that has the new value");
  return {tensor, typeOf(tensor), at(*plan.parameters[index]), device.get()};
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
         isSpoiled ? "' was updated from a file that had changed: load a checkpoint first"
                   : "' has no value yet: load or set the weights first");
}

void State::beforeWrite(size_t index, bool mayBeInitial) {
  base[index].beforeWrite(parameter(index), mayBeInitial && !loaded[index]);
}

void State::unmap(size_t index) {
  if (!mappings[index].file)
    return;
  const Bytes value = ownParameter(index).raw();
  std::memcpy(const_cast<std::byte *>(value.data()), parameters[index], value.size());
  mappings[index].file->requireUnchanged();
  markWritten(index);
}

void State::page(int64_t action, const void *start, int64_t bytes) {
  // Releasing any other memory would erase it.
  for (const std::weak_ptr<const WeightFile> &known : files) {
    const auto file = known.lock();
    const Bytes all = file ? file->source().bytes() : Bytes();
    const size_t offset =
        reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(all.data());
    if (offset >= all.size() || bytes <= 0)
      continue;
    const Bytes part = all.subspan(offset, std::min<size_t>(bytes, all.size() - offset));
    if (action == GRADC_ABI_FORESEE)
      foreseePages(part);
    else if (action == GRADC_ABI_FETCH)
      window.fetch(all, part);
    else
      window.release(part);
  }
}

std::shared_ptr<const WeightFile> State::changedFile() const {
  for (const std::weak_ptr<const WeightFile> &known : files)
    if (auto file = known.lock(); file && file->hasChanged())
      return file;
  return nullptr;
}

void State::failForChange(bool wasUpdated) {
  accumulation = {};
  isSpoiled |= wasUpdated;
  for (size_t i = 0; wasUpdated && i < loaded.size(); ++i)
    if (loaded[i] && !isFrozen(*program.parameters()[i])) {
      loaded[i] = false;
      ++missingWeights;
    }
  changedFile()->requireUnchanged(wasUpdated ? ", which spoiled a step" : "");
}

void State::markWritten(size_t index, Mapping mapping) {
  parameters[index] =
      mapping.file ? const_cast<std::byte *>(mapping.stored) : at(*plan.parameters[index]);
  base[index].setDigest(mapping.digest);
  std::erase_if(files,
                [&](const auto &known) { return known.expired() || known.lock() == mapping.file; });
  if (mapping.file)
    files.push_back(mapping.file);
  mappings[index] = std::move(mapping);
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
