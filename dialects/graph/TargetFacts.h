// What passes may know of the machine that a module is for: capabilities and sizes, never its kind.
#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace gradc::graph {

/// The module's attribute `graph.target` holds these, under their names in snake case. The values
/// here describe a processor with several cores, and stand in for whatever a module leaves out.
struct TargetFacts {
  /// Threads share the runs of parallel tiles, and each runs whole kernels alone.
  bool hasWorkers = true;
  /// The code that launches kernels can read their results without waiting for a copy.
  bool hostReadsMemory = true;
  /// A scatter, whose updates run in order, costs about as much as a gather.
  bool fastScatters = true;
  /// Kernels wait for memory, so one trip less through it is worth a larger workspace.
  bool bandwidthBound = false;
  /// Arithmetic on denormals is slow, and no mode makes them zero.
  bool slowDenormals = false;

  /// Any elementwise work on a product's result can join its kernel.
  bool productsHaveEpilogues = true;
  /// A product widens 16-bit floats, and dequantises or rounds weights, as it reads them.
  bool productsConvertOnRead = true;
  /// A product can add to a gradient or a sum where that lies, and so needs no buffer.
  bool productsAddInPlace = false;
  /// A convolution's filter lies with its output channels innermost, and otherwise outermost.
  bool filterOutputsInnermost = true;

  /// The back end takes these whole: plan.multiply; graph.conv; plan.attend with its gradient and
  /// its mask; and plan.segment_sum.
  bool takesProducts = false;
  bool takesConvolutions = false;
  bool takesAttention = false;
  bool takesSegmentSums = false;
  /// Of the attention that it takes.
  bool attendsInBfloat16 = false;
  int64_t widestHead = 0;

  int64_t cacheLineBytes = 64;
  /// What stays near one core between two passes over it. All variants of an object share one plan,
  /// so this is a typical size and not that of one processor.
  int64_t cacheBytes = int64_t{1} << 20;
  /// What one kernel best hands to the next, where a tensor is cut into pieces that run in turn.
  int64_t pieceBytes = int64_t{4} << 20;
  /// The same for an output layer's logits, each piece of which streams the whole weight.
  int64_t logitPieceBytes = int64_t{8} << 20;
  /// A row of this many elements no longer stays cached for several passes. 0 if any row does.
  int64_t uncachedRowLength = 0;
  /// What the back end takes whole is fastest if rows start at multiples of this.
  int64_t rowAlignmentBytes = 1;
  /// The blocks of threads that it takes to fill the machine. 0 if it runs no blocks.
  int64_t residentBlocks = 0;

  /// Sizes in elements of float32.
  int64_t cacheElements() const { return cacheBytes / 4; }
  int64_t pieceElements() const { return pieceBytes / 4; }
  /// This many elements keep rows aligned in any type of float.
  int64_t alignedElements() const { return std::max<int64_t>(rowAlignmentBytes / 2, 1); }
};

/// Of the module that is `op` or holds it.
TargetFacts targetOf(mlir::Operation *op);
void setTarget(mlir::ModuleOp module, const TargetFacts &facts);
/// For an attribute that was written by hand: refuses an unknown fact, and a value that is none.
mlir::LogicalResult verifyTarget(mlir::ModuleOp module);

} // namespace gradc::graph
