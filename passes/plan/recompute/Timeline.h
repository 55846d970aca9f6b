// A planned entry as a list of steps that read and write buffers.
#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::plan {

/// The launches, checks, host calls, branches and loops that stand directly in its partitions.
llvm::SmallVector<mlir::Operation *> stepsOf(EntryOp entry);

class Timeline {
public:
  /// `entry` has been through plan-memory, and its kernels are in `kernels`.
  Timeline(EntryOp entry, const mlir::SymbolTable &kernels);

  using Indices = llvm::SmallVector<size_t, 4>;

  /// Memory that several steps use.
  struct Buffer {
    /// Its place among the entry's allocs.
    size_t alloc;
    int64_t bytes;
    /// The steps that use it, and those of them that write it, in order.
    Indices users, writers;
  };

  struct Step {
    mlir::Operation *op;
    size_t partition;
    Indices buffers;
    /// What the buffers that no other step uses take.
    int64_t ownBytes = 0;
    /// Roughly proportional to its time.
    double work = 0;
    /// Whether it does nothing but write buffers.
    bool isPure = true;
    /// The last step before which the caller's memory still holds what this one read.
    size_t repeatableUntil = SIZE_MAX;
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;

  /// The bytes in use during each step.
  std::vector<int64_t> bytesInUse() const;
  /// The last step of the forward pass.
  size_t turningPoint() const;
};

} // namespace gradc::plan
