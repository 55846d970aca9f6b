#include "codegen/cuda/Mapping.h"

#include "codegen/PartialResults.h"

#include <mlir/Dialect/MemRef/IR/MemRef.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

/// Sixteen bytes of float32, and of a 16-bit type.
constexpr int64_t widest = 4, widestNarrow = 8;
/// What a loop may keep in registers, of the 128 that a thread has.
constexpr int64_t mostHeld = 80;

} // namespace

Dim FlatLoops::count() const {
  Dim points = 1;
  for (const Dim &extent : extents)
    points *= max(extent, 0);
  return points;
}

void FlatLoops::place(Code &code, Int position, Point &point) const {
  Ints indices =
      delinearize(position, code.dims(extents), graph::maxElements(extents) <= INT32_MAX);
  for (auto [loop, index] : llvm::zip_equal(loops, indices))
    point.indices[loop] = index;
  if (width > 1) {
    point.vectorLoop = loops.back();
    point.indices[point.vectorLoop] = point.indices[point.vectorLoop] * width;
    point.lanes = {.width = width, .aligned = true};
  }
}

Mapping::Mapping(plan::KernelOp kernel, const DenseSet<Value> &misaligned)
    : kernel(kernel), passes(passesOf(kernel)), loops(loopsOf(kernel)),
      parallel(std::ssize(kernel.getParallel())),
      parts(static_cast<int64_t>(kernel.getChunks().value_or(1))) {
  // The order of a sequential kernel's reduced loops is part of its meaning.
  int64_t candidates =
      kernel.getKind() == plan::KernelKind::Sequential ? parallel : std::ssize(loops);
  int64_t most = -1;
  for (int64_t loop = 0; loop < candidates; ++loop) {
    int64_t bytes = 0;
    for (const KernelPass &pass : passes)
      for (const Access *access : streamsOf(pass))
        if (access->strides[loop] == 1)
          bytes += graph::byteWidth(graph::elementOf(access->memref)) *
                   std::min(loops[loop].upper(), warpThreads);
    if (bytes >= most)
      std::tie(most, contiguous) = std::pair(bytes, loop);
  }
  bool narrow = llvm::all_of(passes, [&](const KernelPass &pass) {
    SmallVector<const Access *> streams = streamsOf(pass);
    // Sums, and what is broadcast, take a register for each lane throughout a sweep.
    bool sweeps = !pass.perRow && std::ssize(loops) > parallel;
    if (sweeps && (std::ssize(pass.accesses) - std::ssize(streams)) * widestNarrow > mostHeld)
      return false;
    return llvm::all_of(streams, [](const Access *access) {
      return graph::byteWidth(graph::elementOf(access->memref)) <= 2;
    });
  });
  for (int64_t lanes : {widest, narrow ? widestNarrow : widest})
    if (contiguous >= 0 && allowsWidth(lanes, misaligned))
      width = lanes;
}

Value Mapping::workspace(const Bindings &bindings) const { return workspaceOf(kernel, bindings); }

Value Mapping::partialAt(Code &code, const Bindings &bindings, Int row, Int part,
                         size_t accumulator) const {
  Int rows = code.count(ShapeRef(loops).take_front(parallel));
  return codegen::partialAt(code, passes.front(), bindings, rows, row, part, accumulator);
}

SmallVector<const Access *> Mapping::streamsOf(const KernelPass &pass) const {
  SmallVector<const Access *> streams;
  // What is broadcast along a long loop stays in the caches.
  auto repeats = [](auto loop) {
    return std::get<0>(loop) == 0 && std::get<1>(loop).upper() > widest;
  };
  for (const Access &access : pass.accesses)
    if (!pass.perRow && !access.isLocal() &&
        llvm::none_of(llvm::zip(access.strides, loops), repeats))
      streams.push_back(&access);
  return streams;
}

bool Mapping::allowsWidth(int64_t lanes, const DenseSet<Value> &misaligned) const {
  auto divides = [&](const Dim &value) { return exactDiv(value, lanes).has_value(); };
  for (const KernelPass &pass : passes) {
    // The lanes of a scatter could meet.
    for (auto load : pass.op->getRegion(0).getOps<memref::LoadOp>())
      if (misaligned.contains(load.getMemRef()) ||
          (plan::isWritten(load.getMemRef()) && std::ssize(loops) > parallel))
        return false;
    for (const Access &access : pass.accesses) {
      Shape others = access.strides;
      Dim along = std::exchange(others[contiguous], 0);
      if (!access.isLocal() && along != 0 &&
          (along != 1 || misaligned.contains(access.memref) || !llvm::all_of(others, divides)))
        return false;
    }
  }
  return divides(loops[contiguous]);
}

FlatLoops Mapping::flatten(bool reduced) const {
  FlatLoops flat;
  llvm::append_range(flat.loops,
                     reduced ? llvm::seq(parallel, std::ssize(loops)) : llvm::seq(parallel));
  llvm::stable_sort(flat.loops,
                    [&](int64_t a, int64_t b) { return a != contiguous && b == contiguous; });
  flat.extents = graph::extentsAt(loops, flat.loops);
  if (llvm::is_contained(flat.loops, contiguous)) {
    flat.width = width;
    flat.extents.back() = floorDiv(flat.extents.back(), width);
  }
  return flat;
}

Stage forEachThread(const Dim &count, std::function<void(ThreadCode &, Bindings &, Int)> write) {
  return {ceilDiv(count, blockThreads), [=](ThreadCode &code, Bindings &bindings, Int block) {
            Int position = block * blockThreads + code.thread();
            code.when(code.less(position, code.dim(count)),
                      [&] { write(code, bindings, position); });
          }};
}

} // namespace gradc::codegen::cuda
