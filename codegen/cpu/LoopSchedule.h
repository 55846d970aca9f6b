// How a kernel other than a tiled contraction goes through its loops. Nothing here writes code.
#pragma once

#include "codegen/cpu/Kernel.h"

namespace gradc::codegen::cpu {

/// A tensor this large does not stay in the caches.
constexpr int64_t streamedBytes = int64_t{16} << 20;

struct LoopSchedule {
  explicit LoopSchedule(const KernelEmitter &emitter);

  bool reduces() const { return parallel < std::ssize(loops); }
  /// Whether each lane has a parallel point of its own.
  bool acrossRows() const { return vectors.loop >= 0 && vectors.loop < parallel; }
  double cyclesPerPoint(llvm::ArrayRef<KernelPass> passes) const {
    return cyclesAlong(vectors.loop, passes);
  }

  const Shape &loops;
  /// How many of the loops are parallel.
  int64_t parallel;
  int64_t chunks;
  VectorLoop vectors;

  /// The reduced loops are a few taps, and are written out.
  bool unrolls = false;
  /// Parallel loops of a few taps whose points are reduced together, since they share loads.
  Axes jammed;

  /// Operands that are fetched ahead of their loads.
  llvm::SmallVector<const Access *> fetched;
  /// Results that are stored past the caches, which spares reading them first.
  llvm::SmallVector<const Access *> streamed;

private:
  double cyclesAlong(int64_t loop, llvm::ArrayRef<KernelPass> passes) const;
  int64_t chooseVectorLoop(const KernelEmitter &emitter) const;
  void chooseJammed(const KernelPass &pass, int64_t vectorLoop, int64_t mostSums);
  void chooseStreams(const KernelPass &pass);

  int64_t lanes;
};

} // namespace gradc::codegen::cpu
