// How the points of a kernel are dealt out to threads, and the generators that do it.
#pragma once

#include "codegen/Vectorizer.h"
#include "codegen/cuda/ThreadCode.h"

namespace gradc::codegen::cuda {

/// As many as the largest devices hold at once.
constexpr int64_t enoughThreads = int64_t{1} << 18;

/// One launch.
struct Stage {
  Dim blocks;
  /// `bindings` has the addresses of the kernel's arguments.
  std::function<void(ThreadCode &code, Bindings &bindings, Int block)> write;
  bool usesSharedMemory = false;
  int64_t threads = blockThreads;
  int64_t dynamicSharedBytes = 0;
  /// Whether it is worth a second version in a program that also runs on older devices.
  bool gainsFromAmpere = false;
};
using Stages = llvm::SmallVector<Stage, 1>;

/// Some of a kernel's loops as one, with the last of them in vectors of `width`.
struct FlatLoops {
  /// Sets the indices of these loops.
  void place(Code &code, Int position, Point &point) const;
  Dim count() const;

  Shape extents;
  Axes loops;
  int64_t width = 1;
};

/// What the generators need to know of a plan.kernel.
class Mapping {
public:
  /// The `misaligned` arguments may start anywhere in some launch.
  Mapping(plan::KernelOp kernel, const llvm::DenseSet<mlir::Value> &misaligned);

  /// The parallel loops or the reduced ones, ordered so that neighbouring threads get neighbours in
  /// memory.
  FlatLoops flatten(bool reduced) const;
  Point origin() const { return {Ints(loops.size())}; }
  /// The large tensors among the operands of a pass.
  llvm::SmallVector<const Access *> streamsOf(const KernelPass &pass) const;

  /// Of a kernel with chunks.
  mlir::Value workspace(const Bindings &bindings) const;
  /// Where one part of a row leaves an accumulator of the first pass. The rows are counted as
  /// `flatten` orders them, element by element.
  mlir::Value partialAt(Code &code, const Bindings &bindings, Int row, Int part,
                        size_t accumulator) const;

  plan::KernelOp kernel;
  std::vector<KernelPass> passes;
  Shape loops;
  int64_t parallel;
  /// The chunks of each row.
  int64_t parts;
  /// The loop that runs along memory, or -1 without any.
  int64_t contiguous = -1;
  /// The elements that a thread takes along that loop at once.
  int64_t width = 1;

private:
  bool allowsWidth(int64_t lanes, const llvm::DenseSet<mlir::Value> &misaligned) const;
};

/// A generator's stages hold on to the mapping.
Stages elementwiseStages(const Mapping &mapping);
/// Also for row kernels and scatters.
Stages reductionStages(const Mapping &mapping);
Stages scanStages(const Mapping &mapping);
Stages sortStages(const Mapping &mapping);
Stages segmentStages(plan::AddSegmentsOp op, const llvm::DenseSet<mlir::Value> &misaligned);
Stages attentionStages(plan::AttentionPartOp op, int64_t capability);

/// A stage with one thread for each of `count` things.
Stage forEachThread(const Dim &count,
                    std::function<void(ThreadCode &, Bindings &, Int position)> write);

} // namespace gradc::codegen::cuda
