#include "runtime/trainer/Memory.h"

#include "runtime/platform/Pages.h"
#include "runtime/platform/Threads.h"

namespace gradc::rt {
namespace {

constexpr size_t aliasingBytes = 4096;

size_t roundUp(size_t value, size_t multiple = GRADC_ABI_ALIGNMENT) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Where in a page the large buffers of a kind start. The optimizer walks a parameter, its gradient
/// and its moments together. At equal offsets they would compete for cache sets, and each load
/// would seem to depend on the store before it.
enum class Phase : uint16_t { Parameter = 0, Gradient = 1088, First = 2176, Second = 3264 };

class Cursor {
public:
  size_t take(size_t bytes, Phase phase = Phase::Parameter) {
    size_t offset = roundUp(end);
    if (bytes >= 4 * aliasingBytes)
      offset += (static_cast<size_t>(phase) - offset) % aliasingBytes;
    if (bytes > addressableBytes || offset > addressableBytes - bytes)
      fail(GRADC_OUT_OF_MEMORY, "the program needs more memory than can be addressed: compile it "
                                "with smaller dimensions");
    end = offset + bytes;
    return offset;
  }

  /// A buffer for each tensor with one of `flags`, or for all if there are none.
  MemoryPlan::Table take(Tensors tensors, int64_t flags, Phase phase = Phase::Parameter) {
    const bool moments = phase == Phase::First || phase == Phase::Second;
    MemoryPlan::Table table(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const gradc_abi_tensor &tensor = *tensors[i];
      const gradc_type type = moments ? momentTypeOf(tensor) : typeOf(tensor);
      if (phase == Phase::Gradient && hasFlag(tensor, GRADC_ABI_ROW_SPARSE))
        continue;
      if (flags == 0 || hasFlag(tensor, flags))
        table[i] = take(checkedBytes(type, maxShape(tensor)).value_or(SIZE_MAX), phase);
    }
    return table;
  }

  /// What was taken since the last call.
  Region finishRegion() {
    const Region region{regionStart, roundUp(end) - regionStart};
    regionStart = end = roundUp(end);
    return region;
  }

private:
  size_t end = 0;
  size_t regionStart = 0;
};

/// For a training step if the program has one, and otherwise for the most that it can do.
size_t stepWorkspace(const Program &program) {
  size_t bytes = 0;
  for (const Entry entry : {Entry::Train, Entry::Step, Entry::StepStateless, Entry::TrainFeatures})
    if (const gradc_abi_entry *found = program.find(entry))
      bytes = std::max(bytes, MemoryPlan::workspaceOf(*found));
  if (program.find(Entry::Train) != nullptr)
    return bytes;
  for (const Entry entry : {Entry::Partial, Entry::Infer})
    if (const gradc_abi_entry *found = program.find(entry))
      return MemoryPlan::workspaceOf(*found);
  return 0;
}

int64_t accumulatedSteps(const gradc_options &options) {
  constexpr int64_t defaultSteps = 16;
  if (options.accumulated_steps < 0)
    fail(GRADC_INVALID_ARGUMENT, "accumulated_steps is ", options.accumulated_steps, ", below 0");
  return options.accumulated_steps == 0 ? defaultSteps : options.accumulated_steps;
}

void planBatchLog(MemoryPlan &plan, Cursor &cursor, const Program &program, int64_t steps) {
  // A larger count is more likely to mean "all" than to be reached.
  constexpr int64_t mostReserved = 256;
  Cursor batch;
  plan.loggedInputs = batch.take(program.inputs(), 0);
  plan.batchBytes = batch.finishRegion().bytes;
  for (int64_t step = 0; step < std::min(steps, mostReserved); ++step)
    plan.loggedBatches.push_back(cursor.take(plan.batchBytes));
  plan.statisticsDuringReplay = cursor.take(program.parameters(), GRADC_ABI_STATISTIC);
}

std::vector<MemoryPlan::SparseTable> planSparseTables(Cursor &cursor, const Program &program,
                                                      int64_t steps) {
  std::vector<MemoryPlan::SparseTable> tables;
  for (size_t i = 0; i < program.parameters().size(); ++i) {
    const gradc_abi_tensor &table = *program.parameters()[i];
    if (!hasFlag(table, GRADC_ABI_ROW_SPARSE))
      continue;
    const auto take = [&](int64_t rows) {
      const auto bytes = [&](gradc_type type, size_t width) {
        return checkedBytes(type, std::array{rows, static_cast<int64_t>(width)}).value_or(SIZE_MAX);
      };
      return MemoryPlan::RowBuffers{
          cursor.take(bytes(GRADC_INT64, 1)),
          cursor.take(bytes(typeOf(table), elementCount(maxShape(table).subspan(1))),
                      Phase::Gradient)};
    };
    // A first pass writes its max_rows straight into the store, even if the table has fewer.
    const int64_t rows = table.max_shape[0];
    const int64_t capacity =
        table.max_rows > rows / steps ? std::max(rows, table.max_rows) : table.max_rows * steps;
    tables.push_back({i, static_cast<size_t>(capacity), take(capacity), take(table.max_rows)});
  }
  return tables;
}

} // namespace

Block::Block(const gradc_options &options, size_t bytes, Reserved reserved)
    : options(options), allocatedBytes(std::max<size_t>(bytes, 1)) {
  if ((options.allocate == nullptr) != (options.deallocate == nullptr))
    fail(GRADC_INVALID_ARGUMENT, "the options need both allocate and deallocate, or neither");
  if (options.allocate != nullptr) {
    start = static_cast<std::byte *>(
        options.allocate(options.context, allocatedBytes, GRADC_ABI_ALIGNMENT));
  } else {
    const std::span pages = mapPages(allocatedBytes, reserved.bytes);
    start = pages.data();
    allocatedBytes = pages.size();
  }
  if (start == nullptr)
    fail(GRADC_OUT_OF_MEMORY, "cannot allocate ", bytes,
         " bytes: compile with smaller dimensions, or train fewer parameters");
}

// The host touches little of a block that has a twin, and may have less memory than the device.
Block::Block(const gradc_options &options, size_t bytes, Device *device,
             std::span<const Region> parts, size_t unlikelyBytes)
    : Block(options, bytes, Reserved{device == nullptr ? bytes - unlikelyBytes : 0}) {
  if (device == nullptr)
    return;
  if (parts.empty())
    twins.push_back(device->addTwin(start, bytes));
  for (const Region &part : parts)
    if (part.bytes != 0)
      twins.push_back(device->addTwin(start + part.offset, part.bytes));
}

Block &Block::operator=(Block &&other) noexcept {
  std::swap(options, other.options);
  std::swap(allocatedBytes, other.allocatedBytes);
  std::swap(start, other.start);
  std::swap(twins, other.twins);
  return *this;
}

Block::~Block() {
  twins.clear(); // Before another block can get this address.
  if (start == nullptr)
    return;
  if (options.deallocate != nullptr)
    options.deallocate(options.context, start, allocatedBytes);
  else
    unmapPages({start, allocatedBytes});
}

size_t MemoryPlan::threadsFor(const Program &program, const gradc_options &options) {
  const size_t wanted = threadCount(options);
  return program.budget() == nullptr ? wanted : std::min<size_t>(wanted, program.budget()->threads);
}

size_t MemoryPlan::savedOffset(const gradc_abi_entry &entry) {
  return roundUp(entry.scratch_bytes);
}

size_t MemoryPlan::workspaceOf(const gradc_abi_entry &entry) {
  return savedOffset(entry) + entry.saved_bytes;
}

MemoryPlan::MemoryPlan(const Program &program, const gradc_options &options) {
  const size_t threads = threadsFor(program, options);
  const bool onDevice = program.deviceCode() != nullptr;
  Cursor cursor;
  const auto finishPart = [&] { return parts.emplace_back(cursor.finishRegion()); };
  parameters.resize(program.parameters().size());
  const auto takeParameters = [&](bool mapped) {
    for (size_t i = 0; i < parameters.size(); ++i)
      if (isMapped(*program.parameters()[i]) == mapped)
        parameters[i] = cursor.take(program.parameters().subspan(i, 1), 0)[0];
  };
  takeParameters(/*mapped=*/false);
  sizes.parameter_bytes = finishPart().bytes;

  moments.fill(Table(parameters.size()));
  for (size_t i = 0; i < program.momentCount(); ++i)
    moments[i] = cursor.take(program.parameters(), GRADC_ABI_HAS_GRADIENT,
                             i == 0 ? Phase::First : Phase::Second);
  allMoments = finishPart();
  sizes.optimizer_bytes = allMoments.bytes;

  workerStride = roundUp(program->worker_bytes, size_t{2} * GRADC_ABI_ALIGNMENT);
  workerScratch = cursor.take(workerStride * threads);
  size_t largest = 0;
  for (const gradc_abi_entry *entry : std::span(program->entries, program->entry_count))
    largest = std::max(largest, workspaceOf(*entry));
  // On a device even an empty workspace has an address of its own.
  workspace = cursor.take(largest + (onDevice ? 1 : 0));
  sizes.workspace_bytes = stepWorkspace(program) + (workerStride * threads);
  if (const gradc_abi_entry *partial = program.find(Entry::Partial)) {
    sizes.partial_bytes = partial->scratch_bytes + (workerStride * threads);
    sizes.run_state_bytes = partial->saved_bytes;
  }
  cursor.finishRegion();

  statisticBackups = cursor.take(program.parameters(), GRADC_ABI_STATISTIC);
  inputGradients = cursor.take(program.inputs(), GRADC_ABI_HAS_GRADIENT);
  for (const gradc_phase phase : {GRADC_TRAINING, GRADC_EVALUATION}) {
    const gradc_abi_tensor *own = program.features(phase);
    features.push_back(own == nullptr ? std::nullopt : std::optional(cursor.take(maxBytes(*own))));
  }
  if (onDevice) {
    stagedInputs = cursor.take(program.inputs(), 0);
    landedInputs = cursor.take(program.inputs(), 0);
    sizes.device_bytes =
        finishPart().bytes + Device::libraryBytes + program.deviceCode()->constant_bytes;
    stagedOutputGradients = cursor.take(program.outputs(), GRADC_ABI_HAS_GRADIENT);
    sizes.spare_bytes = finishPart().bytes;
  }
  outputs = cursor.take(program.outputs(), 0);
  sizes.spare_bytes += finishPart().bytes;
  for (const gradc_abi_tensor *output : program.outputs())
    if (hasGradient(*output))
      zeros.bytes = std::max(zeros.bytes, maxBytes(*output));
  zeros.offset = cursor.take(zeros.bytes);
  sizes.spare_bytes += finishPart().bytes;
  if (program.lossPartCount() != 0 && program.find(Entry::Train) != nullptr)
    planBatchLog(*this, cursor, program, accumulatedSteps(options));
  sizes.spare_bytes += finishPart().bytes;

  gradients = cursor.take(program.parameters(), GRADC_ABI_HAS_GRADIENT, Phase::Gradient);
  denseGradients = finishPart();
  sparseTables = planSparseTables(cursor, program, accumulatedSteps(options));
  const Region sparse = finishPart();
  sizes.gradient_bytes = denseGradients.bytes + sparse.bytes;

  if (program.budget() == nullptr)
    takeParameters(/*mapped=*/true);
  copiesOfMapped = cursor.finishRegion();
  sizes.parameter_bytes +=
      program.budget() == nullptr ? copiesOfMapped.bytes : program.budget()->fetched_bytes;
  sizes.total_bytes = copiesOfMapped.offset + copiesOfMapped.bytes;
}

} // namespace gradc::rt
