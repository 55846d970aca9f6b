#include "codegen/cpu/LoopSchedule.h"

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// The most instructions of a pass that leaves registers to spare.
constexpr int64_t lightPass = 24;
constexpr int64_t mostUnrolledPoints = 25;
/// Fewer points than this take too little time to be worth longer code.
constexpr int64_t fewPoints = 8192;

} // namespace

LoopSchedule::LoopSchedule(const KernelEmitter &emitter)
    : loops(emitter.loops), parallel(std::ssize(plan::KernelOp(emitter.kernel).getParallel())),
      chunks(static_cast<int64_t>(plan::KernelOp(emitter.kernel).getChunks().value_or(1))),
      lanes(emitter.target.vectorBytes / 4) {
  int64_t loop = chooseVectorLoop(emitter);
  if (loop < 0)
    return;
  ArrayRef<KernelPass> passes = emitter.passes;
  bool light = true;
  int64_t sums = 1;
  for (const KernelPass &pass : passes) {
    light &= pass.perRow || pass.cost() <= lightPass;
    sums = std::max(sums, std::ssize(pass.accumulators()));
  }

  bool large = graph::maxElements(loops) >= fewPoints;
  std::optional<int64_t> taps = product(ShapeRef(loops).drop_front(parallel)).asStatic();
  unrolls = reduces() && large && loop < parallel && chunks == 1 && light && taps &&
            *taps <= mostUnrolledPoints;
  int64_t spareRegisters = emitter.target.vectorRegisters - 6;
  if (chunks > 1 && loop < parallel && light)
    chooseJammed(passes.front(), loop, spareRegisters / sums);

  // Several registers at once hide the latency of a sum, or that of a long formula.
  int64_t registers = 1;
  if (!reduces())
    registers = large && !light ? 2 : 1;
  else if (!unrolls && jammed.empty())
    registers = std::clamp<int64_t>(llvm::bit_floor<uint64_t>(spareRegisters / sums), 1,
                                    light   ? 4
                                    : large ? 2
                                            : 1);
  vectors = VectorLoop(loop, loops[loop], VectorLoop::widthFor(loops[loop], lanes, registers));
  if (emitter.target.steersCaches)
    chooseStreams(passes.front());
}

/// What a point costs with vectors along `loop`. Elements that are apart move one at a time.
double LoopSchedule::cyclesAlong(int64_t loop, ArrayRef<KernelPass> passes) const {
  int64_t extent = loop < 0 ? 1 : std::max<int64_t>(loops[loop].upper(), 1);
  double filled =
      static_cast<double>(extent) / static_cast<double>(llvm::divideCeil(extent, lanes));
  double cycles = 0;
  for (const KernelPass &pass : passes) {
    if (pass.perRow)
      continue;
    cycles += static_cast<double>(pass.cost()) / filled;
    for (const Access &access : pass.accesses)
      if (loop >= 0 && !access.isLocal() && access.strides[loop] != 0 && access.strides[loop] != 1)
        cycles += access.written ? 4 : 2;
    // Combining the lanes at the end of each row.
    if (loop >= parallel)
      cycles += 16 / static_cast<double>(std::max<int64_t>(
                         graph::maxElements(ShapeRef(loops).drop_front(parallel)), 1));
  }
  return cycles;
}

int64_t LoopSchedule::chooseVectorLoop(const KernelEmitter &emitter) const {
  bool inOrder = plan::KernelOp(emitter.kernel).getKind() == plan::KernelKind::Sequential;
  int64_t best = -1;
  for (int64_t loop = 0; loop < (inOrder ? parallel : std::ssize(loops)); ++loop)
    if (loops[loop].upper() > 1 &&
        (best < 0 || cyclesAlong(loop, emitter.passes) <= cyclesAlong(best, emitter.passes)))
      best = loop;
  return best;
}

void LoopSchedule::chooseJammed(const KernelPass &pass, int64_t vectorLoop, int64_t mostSums) {
  int64_t points = 1;
  for (int64_t loop = parallel - 1; loop >= 0; --loop) {
    bool shares = llvm::any_of(pass.accesses, [&](const Access &access) {
      return access.strides[loop] == 0 && access.strides.back() != 0;
    });
    std::optional<int64_t> extent = loops[loop].asStatic();
    if (loop != vectorLoop && shares && extent && points * *extent <= mostSums) {
      jammed.insert(jammed.begin(), loop);
      points *= *extent;
    }
  }
}

void LoopSchedule::chooseStreams(const KernelPass &pass) {
  bool sumsColumns = acrossRows() && chunks > 1;
  if (!sumsColumns &&
      (reduces() || vectors.width < lanes || graph::maxElements(loops) * 4 < streamedBytes))
    return;
  for (auto [access, element] :
       llvm::zip_equal(pass.accesses, pass.op->getRegion(0).getArguments())) {
    if (access.isLocal() || access.strides[vectors.loop] != 1)
      continue;
    if (sumsColumns) {
      if (access.strides.back() != 0)
        fetched.push_back(&access);
    } else if (!llvm::is_contained(access.strides, 0) && graph::byteWidth(element.getType()) == 4) {
      if (!element.use_empty())
        fetched.push_back(&access);
      else if (access.memref.hasOneUse())
        streamed.push_back(&access);
    }
  }
}

} // namespace gradc::codegen::cpu
