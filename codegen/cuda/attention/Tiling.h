// What one launch of attention works on, and how that is dealt out to blocks and warps.
//
// A block owns some rows of one head: queries, or keys where their gradients are computed. The rows
// of the other kind stream past it through shared memory, a step at a time.
#pragma once

#include "codegen/KernelPasses.h"

namespace gradc::codegen::cuda {

/// The floats for each query that the launch for the keys gets from that for the queries.
constexpr int64_t rowTermCount = 4;

struct AttentionTiling {
  /// The tiles fit every device from `capability` on.
  AttentionTiling(plan::AttentionPartOp op, int64_t capability);

  int64_t ownRows() const { return warps * warpRows; }
  int64_t threads() const;
  int64_t ownBytes() const;
  int64_t stepBytes() const;
  int64_t sharedBytes() const { return ownBytes() + (2 * stepBytes()); }
  /// The samples, the heads, the blocks of each, and the parts of the results' columns.
  Shape grid() const;

  plan::AttentionPartOp op;
  plan::AttentionPart part;
  std::vector<KernelPass> passes;
  mlir::Type element;
  /// Null where the op has none.
  mlir::Value query, key, value, blocks;
  /// The extents of the rows that a block owns and of those that stream.
  Dim ownLength, streamedLength;
  /// The query heads for each key head.
  Dim group;
  /// The tensors of each kind, which the products read from shared memory.
  llvm::SmallVector<mlir::Value, 2> own, streamed;
  bool drops;

  int64_t warps = 4;
  int64_t warpRows = 0, stepRows = 0;
  /// Results too wide for the registers are computed by several blocks.
  int64_t columnParts = 1;
  /// Whether a warp keeps its own rows in registers.
  bool holds = false;

private:
  int64_t registers() const;
  void choose(int64_t mostBytes);
};

/// The last extent of a view.
int64_t widthOf(mlir::Value memref);

} // namespace gradc::codegen::cuda
