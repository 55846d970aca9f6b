// Threads of one block that work on the same row.
#pragma once

#include "codegen/cuda/ThreadCode.h"

namespace gradc::codegen::cuda {

int64_t powerOfTwoAbove(int64_t value);

/// How a block is divided.
struct TeamShape {
  int64_t size = 1;
  /// Neighbouring threads belong to different teams, since their rows are neighbours in memory.
  bool interleaved = false;

  graph::Dim blocksFor(const graph::Dim &teams) const {
    return ceilDiv(teams, blockThreads / size);
  }
};

/// All threads of the block must reach each exchange.
class Team {
public:
  using Combine = llvm::function_ref<mlir::Value(mlir::Value, mlir::Value)>;

  Team(ThreadCode &code, TeamShape shape, Int block, const graph::Dim &teams);

  /// Leaves the result with the first member.
  mlir::Value reduce(mlir::Value value, Combine combine);
  /// What the first member has.
  mlir::Value broadcast(mlir::Value value);
  mlir::Value leads() const;

  ThreadCode &code;
  const int64_t size;
  /// Between the threads of two members.
  const int64_t spacing;
  const Int thread, member, number;
  const mlir::Value active;

private:
  bool spansWarps() const { return size > 1 && size * spacing > warpThreads; }
  /// Returns what the first member in each of the team's warps has, by the warp's number.
  std::function<mlir::Value(int64_t)> publish(mlir::Value value);

  /// By the type of their elements.
  llvm::DenseMap<mlir::Type, mlir::Value> tables;
};

} // namespace gradc::codegen::cuda
