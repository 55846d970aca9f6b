// Loops that the kernel generators share.
#pragma once

#include "codegen/Vectorizer.h"

namespace gradc::codegen::cpu {

/// Visits a range of a row-major nest in runs along its last loop, so that only each run divides.
/// The body is given where a run starts, as a position and as indices, and its length.
void forEachRun(Code &code, llvm::ArrayRef<Int> extents, Int begin, Int end,
                llvm::function_ref<void(Int, llvm::ArrayRef<Int>, Int)> body);
/// The same, point by point.
void forEachPoint(Code &code, llvm::ArrayRef<Int> extents, Int begin, Int end,
                  llvm::function_ref<void(Int, llvm::ArrayRef<Int>)> body);

/// One loop of a kernel that runs in vectors, with a masked tail.
class VectorLoop {
public:
  /// No loop at all, for a kernel of scalars.
  VectorLoop() = default;
  VectorLoop(int64_t loop, Dim extent, int64_t width)
      : loop(loop), extent(std::move(extent)), width(width) {}

  /// The most lanes, up to `registers` times `lanes`, that add no tail to a loop without one.
  static int64_t widthFor(const Dim &extent, int64_t lanes, int64_t registers);

  bool isRagged() const { return !exactDiv(extent, width); }
  /// `begin` is a multiple of the width, and so is `end` unless it is the loop's.
  Values run(Code &code, Point point, Int begin, Int end, mlir::ValueRange carried,
             llvm::function_ref<Values(const Point &, mlir::ValueRange)> body) const;

  int64_t loop = -1;
  Dim extent = 1;
  int64_t width = 1;
};

} // namespace gradc::codegen::cpu
