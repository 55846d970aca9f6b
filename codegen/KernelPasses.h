// A plan.kernel as code generators read it.
#pragma once

#include "dialects/plan/Ops.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

namespace gradc::codegen {

using graph::Axes;
using graph::AxesRef;
using graph::Dim;
using graph::Shape;
using graph::ShapeRef;

/// An operand of a pass.
struct Access {
  mlir::Value memref;
  /// In elements, for each loop of the kernel.
  Shape strides;
  bool written = false;

  bool isLocal() const { return memref.getDefiningOp<plan::LocalOp>() != nullptr; }
  /// Null unless it is a view of a quantised matrix.
  plan::DequantizedOp quantized() const { return memref.getDefiningOp<plan::DequantizedOp>(); }
};

/// One linalg.generic.
struct KernelPass {
  mlir::linalg::GenericOp op;
  /// It runs over the parallel loops alone.
  bool perRow = false;
  llvm::SmallVector<Access> accesses;

  /// The locals that it reduces into.
  llvm::SmallVector<plan::LocalOp> accumulators() const;
  /// About how many vector instructions it takes for each vector of points.
  int64_t cost() const;
};

std::vector<KernelPass> passesOf(plan::KernelOp kernel);

} // namespace gradc::codegen
