#include "compiler/check/NativeProgram.h"

#include "dialects/graph/Scalars.h"
#include "interpreter/Definitions.h"
#include "runtime/platform/Matrices.h"

#include <gradc/abi.h>

#include <llvm/ADT/StringExtras.h>
#include <llvm/TargetParser/Host.h>

#include <dlfcn.h>

using namespace mlir;
using namespace gradc::graph;
using namespace gradc::interpreter;

namespace gradc::checking {
namespace {

/// All ones, which is NaN in every float type.
constexpr std::byte poison{0xFF};

class GuardedBuffer {
public:
  explicit GuardedBuffer(size_t size) : size(size), memory(size + 3 * margin, guard) { spoil(); }

  std::byte *data() {
    std::byte *start = memory.data() + margin;
    return start + llvm::offsetToAlignedAddr(start, llvm::Align(GRADC_ABI_ALIGNMENT));
  }
  void spoil() { std::fill_n(data(), size, poison); }
  void verify(const Twine &name) {
    auto isGuard = [](std::byte value) { return value == guard; };
    if (!std::all_of(memory.data(), data(), isGuard) ||
        !std::all_of(data() + size, memory.data() + memory.size(), isGuard))
      throw Error(("the compiled code wrote outside " + name).str());
  }

private:
  static constexpr size_t margin = 256;
  static constexpr std::byte guard{0xFE};
  size_t size;
  std::vector<std::byte> memory;
};

Array transposed(const Array &array, AxesRef order) {
  if (llvm::is_sorted(order))
    return array;
  Array result(array.element,
               llvm::map_to_vector(order, [&](int64_t axis) { return array.shape[axis]; }));
  walk(result.shape,
       {denseView(result.shape), loopView(array.shape, inversePermutation(order), array.rank())},
       [&](int64_t to, int64_t from) { result.cells[to] = array.cells[from]; });
  return result;
}

gradc_abi_settings settingsOf(const Call &call) {
  auto cell = [&](const char *name) { return call.slots.at({Slot::Setting, name}).cells[0]; };
  return {cell("random_key").integer,
          cell("loss_scale").real,
          cell("gradient_scale").real,
          cell("learning_rate").real,
          cell("weight_decay").real,
          cell("beta1").real,
          cell("beta2").real,
          cell("epsilon").real,
          cell("correction1").real,
          cell("correction2").real,
          cell("momentum").real,
          static_cast<uint8_t>(cell("nesterov").integer),
          static_cast<uint8_t>(cell("accumulate").integer),
          static_cast<uint8_t>(cell("weighted").integer)};
}

/// The memory behind the tables of one frame.
class Tables {
public:
  Tables(const gradc_program &program, const Call &call, EntryOp entry)
      : program(program), call(call), dimensions(dimensionsAfter(entry, call)),
        i64(IntegerType::get(entry.getContext(), 64)) {}

  void **of(Slot slot) {
    tables[slot].resize(tensorsOf(slot).size());
    return tables[slot].data();
  }

  /// Makes room for a slot, and fills it if it is `read`.
  void provide(const SlotName &name, Type type, bool read) {
    auto found = entries.find(name);
    if (found == entries.end()) {
      ArrayRef<const gradc_abi_tensor *> tensors = tensorsOf(name.first);
      const auto *tensor =
          llvm::find_if(tensors, [&](auto *t) { return t && t->name == name.second; });
      Extents shape = extentsOf(type, dimensions);
      if (name.first == Slot::Gradient && ((*tensor)->flags & GRADC_ABI_ROW_SPARSE) != 0)
        shape[0] = provideRows(name, tensor - tensors.begin(), shape, read);
      const int64_t *order = (*tensor)->storage_order;
      Entry entry{GuardedBuffer(elementCount(shape) * byteWidth(elementOf(type))), elementOf(type),
                  shape, order ? Axes(order, order + shape.size()) : allAxes(std::ssize(shape))};
      found = entries.emplace(name, std::move(entry)).first;
      of(name.first)[tensor - tensors.begin()] = found->second.buffer.data();
    }
    // A row-sparse gradient that the entry writes is not read.
    if (read && found->second.shape == call.slots.at(name).shape)
      llvm::copy(transposed(call.slots.at(name), found->second.order).toBytes(),
                 found->second.buffer.data());
  }

  Array contents(const SlotName &name) {
    Entry &entry = entries.at(name);
    auto stored = llvm::map_to_vector(entry.order, [&](int64_t axis) { return entry.shape[axis]; });
    Array array = transposed(Array::fromBytes(entry.element, stored, entry.buffer.data()),
                             inversePermutation(entry.order));
    auto rows = entries.find({Slot::GradientRows, name.second});
    if (name.first != Slot::Gradient || rows == entries.end())
      return array;
    Array whole(array.element, call.slots.at(name).shape);
    int64_t width = whole.shape[1];
    int64_t previous = -1;
    Array numbers = contents(rows->first);
    for (auto [i, cell] : llvm::enumerate(numbers.cells)) {
      if (cell.integer == -1)
        continue;
      if (cell.integer <= std::exchange(previous, cell.integer) || cell.integer >= whole.shape[0])
        throw Error("the compiled code wrote wrong row numbers for '" + name.second + "'");
      std::copy_n(&array.cells[i * width], width, &whole.cells[cell.integer * width]);
    }
    return whole;
  }

  void endPartition() {
    for (auto &[name, entry] : entries) {
      entry.buffer.verify("the " + stringifyEnum(name.first) + " '" + name.second + "'");
      if (name.first == Slot::Input)
        entry.buffer.spoil();
    }
  }

private:
  struct Entry {
    GuardedBuffer buffer;
    Type element;
    Extents shape;
    Axes order;
  };

  /// Makes room for the row numbers of a row-sparse gradient, and returns their count. An entry
  /// that reads the gradient gets every row.
  int64_t provideRows(const SlotName &name, size_t index, ExtentsRef shape, bool read) {
    int64_t count = read ? shape[0] : program.parameters[index]->max_rows;
    Entry entry{GuardedBuffer(count * sizeof(int64_t)), i64, {count}, {0}};
    auto *numbers = reinterpret_cast<int64_t *>(entry.buffer.data());
    if (read)
      std::iota(numbers, numbers + count, 0);
    of(Slot::GradientRows)[index] = numbers;
    entries.emplace(SlotName(Slot::GradientRows, name.second), std::move(entry));
    return count;
  }

  ArrayRef<const gradc_abi_tensor *> tensorsOf(Slot slot) const {
    if (slot == Slot::Input || slot == Slot::InputGradient)
      return {program.inputs, program.inputs + program.input_count};
    if (slot == Slot::Output || slot == Slot::OutputGradient)
      return {program.outputs, program.outputs + program.output_count};
    if (slot == Slot::Features)
      return {program.features, 2};
    return {program.parameters, program.parameters + program.parameter_count};
  }

  const gradc_program &program;
  const Call &call;
  Dimensions dimensions;
  Type i64;
  std::map<SlotName, Entry> entries;
  std::map<Slot, std::vector<void *>> tables;
};

void runWorkersInTurn(const gradc_abi_frame *frame, gradc_abi_task task, const void *closure,
                      int64_t maxWorkers) {
  int64_t workers = std::clamp<int64_t>(maxWorkers, 1, 3);
  for (int64_t worker = workers - 1; worker >= 0; --worker)
    task(closure, worker, workers, static_cast<GuardedBuffer *>(frame->runtime)->data());
}

std::vector<gradc_abi_rates> ratesOf(const gradc_program &program, const Call &call) {
  std::vector<gradc_abi_rates> rates;
  for (const auto *parameter : ArrayRef(program.parameters, program.parameter_count)) {
    auto rate = [&](const std::string &field) {
      auto found = call.slots.find({Slot::Setting, field + "/" + parameter->name});
      return found == call.slots.end() ? 0 : found->second.cells[0].real;
    };
    rates.push_back({rate("step"), rate("kept"), static_cast<float>(rate("narrow_step")),
                     static_cast<float>(rate("narrow_kept"))});
  }
  return rates;
}

std::vector<gradc_abi_loss_part> lossPartsOf(const gradc_program &program, const Call &call) {
  std::vector<gradc_abi_loss_part> parts(program.loss_part_count);
  for (int64_t i = 0; i < program.loss_part_count; ++i)
    parts[i].scale = call.slots.at({Slot::Setting, partName(part::scale, i)}).cells[0].real;
  return parts;
}

double resultNamed(const gradc_abi_frame &frame, StringRef name) {
  if (name.consume_front(part::loss))
    return frame.loss_parts[std::stoul(name.str())].loss;
  if (name.consume_front(part::weight))
    return frame.loss_parts[std::stoul(name.str())].weight;
  if (name == "gradient_norm")
    return frame.results->gradient_norm;
  return name == "loss" ? frame.results->loss : frame.results->loss_weight;
}

} // namespace

NativeProgram::NativeProgram(const std::filesystem::path &library, const std::string &name) {
  void *opened = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!opened)
    throw Error(std::string("the compiled code cannot run on this machine: ") + dlerror());
  handle.reset(opened, dlclose);
  void *descriptor = dlsym(opened, (name + "_program").c_str());
  if (!descriptor)
    throw Error(library.string() + " has no program '" + name + "'");
  program = reinterpret_cast<const gradc_program *(*)()>(descriptor)();
  llvm::StringMap<bool> available = llvm::sys::getHostCPUFeatures();
  for (StringRef feature : llvm::split(program->cpu_features, ','))
    if ((available.contains(feature) && !available.lookup(feature)) ||
        (feature.starts_with("amx") && !rt::enableMatrixRegisters()))
      throw Error("this CPU lacks " + feature.str() + ", so it cannot check code for that --cpu");
}

Slots NativeProgram::run(EntryOp entry, const Call &call) const {
  const gradc_abi_entry &code =
      **std::find_if(program->entries, program->entries + program->entry_count,
                     [&](auto *candidate) { return candidate->name == entry.getSymName(); });
  Tables tables(*program, call, entry);
  for (WriteOp write : entry.getOps<WriteOp>())
    if (write.getSlot() != Slot::Result)
      tables.provide({write.getSlot(), write.getName().str()}, write.getValue().getType(), false);
  entry.walk([&](ReadOp read) {
    if (read.getSlot() != Slot::Setting)
      tables.provide({read.getSlot(), read.getName().str()}, read.getType(), true);
  });

  Extents dimensions;
  for (const auto *dimension : ArrayRef(program->dimensions, program->dimension_count))
    dimensions.push_back(call.dimensions.at(dimension->name));
  for (const auto *parameter : ArrayRef(program->parameters, program->parameter_count))
    if ((parameter->flags & GRADC_ABI_ROW_SPARSE) != 0)
      dimensions.push_back(parameter->max_shape[0]);
  dimensions.append(program->computed_count, 0);
  gradc_abi_settings settings = settingsOf(call);
  gradc_abi_results results{};
  std::vector<gradc_abi_rates> rates = ratesOf(*program, call);
  std::vector<gradc_abi_loss_part> lossParts = lossPartsOf(*program, call);
  GuardedBuffer saved(code.saved_bytes);
  GuardedBuffer scratch(code.scratch_bytes);
  GuardedBuffer worker(program->worker_bytes);
  gradc_abi_frame frame{.dimensions = dimensions.data(),
                        .inputs = tables.of(Slot::Input),
                        .outputs = tables.of(Slot::Output),
                        .input_gradients = tables.of(Slot::InputGradient),
                        .output_gradients = tables.of(Slot::OutputGradient),
                        .parameters = tables.of(Slot::Parameter),
                        .gradients = tables.of(Slot::Gradient),
                        .first_moments = tables.of(Slot::FirstMoment),
                        .second_moments = tables.of(Slot::SecondMoment),
                        .settings = &settings,
                        .results = &results,
                        .saved = saved.data(),
                        .scratch = scratch.data(),
                        .parallel = runWorkersInTurn,
                        .runtime = &worker,
                        .gradient_rows = tables.of(Slot::GradientRows),
                        .rates = rates.data(),
                        .loss_parts = lossParts.data(),
                        .features = tables.of(Slot::Features),
                        .page = [](const gradc_abi_frame *, int64_t, const void *, int64_t) {}};
  for (gradc_abi_partition partition : ArrayRef(code.partitions, code.partition_count)) {
    if (int64_t status = partition(&frame))
      throw Error(std::string("the compiled code refused what the interpreter accepts: ") +
                  program->messages[status - 1]);
    tables.endPartition();
    saved.verify("the saved values");
    scratch.verify("its scratch memory");
    worker.verify("a worker's memory");
    scratch.spoil();
  }

  Slots written;
  for (WriteOp write : entry.getOps<WriteOp>()) {
    SlotName name{write.getSlot(), write.getName().str()};
    written[name] = name.first == Slot::Result
                        ? Array::real(elementOf(write.getValue()), resultNamed(frame, name.second))
                        : tables.contents(name);
  }
  return written;
}

} // namespace gradc::checking
