#include "codegen/cuda/Kernels.h"

#include "dialects/plan/Slots.h"

#include <gradc/abi.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

/// A kernel may have 4 KB of parameters. This leaves room for the dimensions.
constexpr size_t maxBatchBuffers = 400;
constexpr size_t maxBatchLength = 96;

bool isAligned(Value buffer) {
  if (auto offset = buffer.getDefiningOp<plan::OffsetOp>())
    return exactDiv(offset.getBytes()[0], GRADC_ABI_DEVICE_ALIGNMENT) &&
           isAligned(offset.getBase());
  return true;
}

bool overlap(Value first, Value second) {
  auto a = dyn_cast<plan::AllocOp>(plan::memoryBehind(first));
  auto b = dyn_cast<plan::AllocOp>(plan::memoryBehind(second));
  if (!a || !b || a.getArena() != b.getArena())
    return plan::memoryBehind(first) == plan::memoryBehind(second);
  return *a.getOffset() < *b.getOffset() + b.getBytes() &&
         *b.getOffset() < *a.getOffset() + a.getBytes();
}

/// The bytes that a view may reach within each `period` bytes of its buffer, or for 0 within the
/// whole.
std::optional<std::pair<int64_t, int64_t>> spanOf(Value address, Value memref, int64_t period) {
  Dim start;
  for (; auto offset = address.getDefiningOp<plan::OffsetOp>(); address = offset.getBase()) {
    if (offset.getIndex())
      return std::nullopt;
    start += offset.getBytes()[0];
  }
  int64_t width = graph::byteWidth(graph::elementOf(memref));
  int64_t length = width;
  for (auto [extent, stride] :
       llvm::zip(plan::viewOf(memref).getExtents(), plan::viewOf(memref).getStrides())) {
    if (stride.lower() < 0)
      return std::nullopt;
    if (period == 0 || !exactDiv(stride * width, period))
      length += (extent.upper() - 1) * stride.upper() * width;
  }
  int64_t begin = period == 0 ? start.constant() : start.constant() % period;
  return start.isStatic() && (period == 0 || begin + length <= period)
             ? std::optional(std::pair(begin, begin + length))
             : std::nullopt;
}

/// Whether two views of one buffer are apart, as the parts of a concatenation are.
bool areSideBySide(Value first, Value inFirst, Value second, Value inSecond) {
  auto isTable = [](Value memref) {
    return !llvm::all_of(memref.getUsers(), llvm::IsaPred<linalg::GenericOp>);
  };
  if (plan::memoryBehind(first) != plan::memoryBehind(second) || isTable(inFirst) ||
      isTable(inSecond))
    return false;
  Shape periods(plan::viewOf(inFirst).getStrides());
  periods.push_back(0);
  return llvm::any_of(periods, [&](const Dim &stride) {
    int64_t period =
        std::max<int64_t>(stride.upper(), 0) * graph::byteWidth(graph::elementOf(inFirst));
    auto a = spanOf(first, inFirst, period);
    auto b = spanOf(second, inSecond, period);
    return a && b && (a->second <= b->first || b->second <= a->first);
  });
}

bool mustPersist(Value buffer) {
  auto slot = dyn_cast<plan::SlotOp>(plan::memoryBehind(buffer));
  return slot && plan::persists(slot.getSlot());
}

/// The buffers that a launch stores to.
SmallVector<Value> writtenBy(plan::LaunchOp launch, plan::KernelOp kernel) {
  SmallVector<Value> written;
  for (auto [buffer, memref] :
       llvm::zip_equal(launch.getBuffers(), kernel.getRegion().getArguments())) {
    if (plan::isWritten(memref))
      written.push_back(buffer);
  }
  return written;
}

void collectSymbols(plan::KernelOp kernel, std::vector<graph::DimAtom> &symbols) {
  auto add = [&](ShapeRef dims) {
    for (const Dim &dim : dims)
      dim.forEachSymbol([&](const graph::DimAtom &symbol) {
        if (llvm::none_of(symbols,
                          [&](const graph::DimAtom &known) { return known.name == symbol.name; }))
          symbols.push_back(symbol);
      });
  };
  add(loopsOf(kernel));
  for (Value memref : kernel.getRegion().getArguments()) {
    add(plan::viewOf(memref).getExtents());
    add(plan::viewOf(memref).getStrides());
  }
  kernel.walk([&](plan::DimOp op) { add(op.getValue()); });
}

/// Branches to the last of the rising `starts` that is at most `block`. They are numbered from
/// `first`.
void bisect(Code &code, Int block, ShapeRef starts, size_t first,
            function_ref<void(size_t)> write) {
  size_t half = starts.size() / 2;
  if (half == 0)
    return write(first);
  code.when(
      code.less(block, code.dim(starts[half])),
      [&] { bisect(code, block, starts.take_front(half), first, write); },
      [&] { bisect(code, block, starts.drop_front(half), first + half, write); });
}

Value statusIn(Code &code, Value results) {
  return code.advanceBytes(results, offsetof(gradc_abi_results, status));
}
Value noCheckFailed(Code &code, Value results) {
  return code.equal(code.integer(code.load(statusIn(code, results), code.getI64Type())), 0);
}

Stages stagesOf(const Mapping &mapping) {
  plan::KernelOp kernel = mapping.kernel;
  if (kernel.getKind() == plan::KernelKind::Sort)
    return sortStages(mapping);
  if (kernel.getReduced().empty())
    return elementwiseStages(mapping);
  bool scans = kernel.getKind() == plan::KernelKind::Sequential &&
               !mapping.passes.front().accumulators().empty();
  return scans ? scanStages(mapping) : reductionStages(mapping);
}

} // namespace

Kernels::Kernels(ModuleOp module, ModuleOp plan, const Interface &interface, int64_t capability)
    : description{.computeCapability = capability}, module(module), interface(interface) {
  SymbolTable symbols(plan);
  DenseSet<Value> misaligned;
  plan.walk([&](plan::LaunchOp launch) {
    auto kernel = symbols.lookup<plan::KernelOp>(launch.getKernel());
    for (auto [buffer, memref] :
         llvm::zip_equal(launch.getBuffers(), kernel.getRegion().getArguments()))
      if (!isAligned(buffer))
        misaligned.insert(memref);
  });
  for (auto op : plan.getOps<plan::KernelOp>()) {
    Kernel &kernel = kernels[op.getSymNameAttr()];
    kernel.op = op;
    if (auto attention = plan::wholeOpOf<plan::AttentionPartOp>(op)) {
      kernel.stages = attentionStages(attention, capability);
    } else if (auto segments = plan::wholeOpOf<plan::AddSegmentsOp>(op)) {
      kernel.stages = segmentStages(segments, misaligned);
    } else if (op.getKind() == plan::KernelKind::Convolution) {
      description.convolves = true;
    } else if (op.getKind() != plan::KernelKind::Product) {
      kernel.mapping = std::make_unique<Mapping>(op, misaligned);
      kernel.stages = stagesOf(*kernel.mapping);
    }
  }
}

bool Kernels::conflict(plan::LaunchOp first, plan::LaunchOp second) const {
  for (auto [a, inFirst] :
       llvm::zip_equal(first.getBuffers(), opOf(first).getRegion().getArguments()))
    for (auto [b, inSecond] :
         llvm::zip_equal(second.getBuffers(), opOf(second).getRegion().getArguments()))
      if (overlap(a, b) && (plan::isWritten(inFirst) || plan::isWritten(inSecond)) &&
          !areSideBySide(a, inFirst, b, inSecond))
        return true;
  return false;
}

size_t Kernels::batchLength(ArrayRef<plan::LaunchOp> run) const {
  SetVector<Value> buffers;
  size_t length = 0;
  for (plan::LaunchOp launch : run.take_front(maxBatchLength)) {
    const Kernel &kernel = kernelOf(launch);
    buffers.insert_range(launch.getBuffers());
    if (plan::KernelOp(kernel.op).getKind() != plan::KernelKind::Elementwise ||
        kernel.stages.front().usesSharedMemory || buffers.size() > maxBatchBuffers ||
        llvm::any_of(run.take_front(length),
                     [&](plan::LaunchOp earlier) { return conflict(earlier, launch); }))
      break;
    ++length;
  }
  return std::max<size_t>(length, 1);
}

SmallVector<Value> Kernels::buffersOf(ArrayRef<plan::LaunchOp> batch) {
  SetVector<Value> buffers;
  for (plan::LaunchOp launch : batch)
    buffers.insert_range(launch.getBuffers());
  return llvm::to_vector(buffers);
}

ArrayRef<Grid> Kernels::gridsOf(ArrayRef<plan::LaunchOp> batch) {
  SmallVector<Value> buffers = buffersOf(batch);
  bool guarded = false;
  std::string key;
  for (plan::LaunchOp launch : batch) {
    guarded |= llvm::any_of(writtenBy(launch, kernelOf(launch).op), mustPersist);
    key += launch.getKernel();
    for (Value buffer : launch.getBuffers())
      key += " " + std::to_string(llvm::find(buffers, buffer) - buffers.begin());
  }
  std::vector<Grid> &known = grids[key + (guarded ? "?" : "")];
  while (known.size() < kernelOf(batch.front()).stages.size())
    known.push_back(write(batch, known.size(), guarded));
  return known;
}

Grid Kernels::write(ArrayRef<plan::LaunchOp> batch, size_t stage, bool guarded) {
  const Stage &first = kernelOf(batch.front()).stages[stage];
  Grid grid{
      .number = std::ssize(description.kernels), .threads = first.threads, .guarded = guarded};
  for (plan::LaunchOp launch : batch) {
    collectSymbols(opOf(launch), grid.symbols);
    grid.blocks += kernelOf(launch).stages[stage].blocks;
  }
  StringRef stem = batch.size() > 1 ? "batch" : plan::LaunchOp(batch.front()).getKernel();
  const std::string &name =
      description.kernels.emplace_back((stem + "_" + Twine(grid.number)).str());
  description.sharedBytes.push_back(first.dynamicSharedBytes);
  write(batch, stage, grid, name, description.computeCapability);
  if (first.gainsFromAmpere && description.computeCapability < ampere) {
    description.upgradeCapability = ampere;
    write(batch, stage, grid, name + GRADC_ABI_UPGRADE_SUFFIX, ampere);
  }
  return grid;
}

void Kernels::write(ArrayRef<plan::LaunchOp> batch, size_t stage, const Grid &grid,
                    const Twine &name, int64_t capability) {
  SmallVector<Value> buffers = buffersOf(batch);
  size_t first = grid.guarded ? 1 : 0;
  ThreadCode code(module, interface, name, grid.symbols, first + buffers.size(),
                  {capability, grid.threads});
  Shape starts = {0};
  for (plan::LaunchOp launch : batch.drop_back())
    starts.push_back(starts.back() + kernelOf(launch).stages[stage].blocks);
  auto writeMembers = [&] {
    Int block = code.block();
    bisect(code, block, starts, 0, [&](size_t i) {
      plan::LaunchOp launch = batch[i];
      const Kernel &kernel = kernelOf(launch);
      Bindings bindings;
      for (auto [buffer, memref] : llvm::zip_equal(
               launch.getBuffers(), plan::KernelOp(kernel.op).getRegion().getArguments()))
        bindings[memref] = code.address(first + (llvm::find(buffers, buffer) - buffers.begin()));
      kernel.stages[stage].write(code, bindings, block - code.dim(starts[i]));
    });
  };
  grid.guarded ? code.when(noCheckFailed(code, code.address(0)), writeMembers) : writeMembers();
  code.finish();
}

int64_t Kernels::checkKernel() {
  if (checkNumber)
    return *checkNumber;
  checkNumber = std::ssize(description.kernels);
  description.sharedBytes.push_back(0);
  ThreadCode code(module, interface, description.kernels.emplace_back("check"), {}, 4,
                  {description.computeCapability});
  Value results = code.address(0);
  Value holds = code.load(code.address(1), code.getI1Type());
  code.when(
      holds, [] {},
      [&] {
        code.when(noCheckFailed(code, results), [&] {
          code.store(code.load(code.address(2), code.getI64Type()),
                     code.advanceBytes(results, offsetof(gradc_abi_results, witness)));
          code.store(code.make<LLVM::PtrToIntOp>(Type(code.getI64Type()), code.address(3)),
                     statusIn(code, results));
        });
      });
  code.finish();
  return *checkNumber;
}

} // namespace gradc::codegen::cuda
