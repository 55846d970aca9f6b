// Computes a weight anew from its sources, so that it shares no memory with its other uses.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::plan {

inline bool isSource(mlir::Operation *op) {
  return mlir::isa<graph::ReadOp, graph::ConstantOp, graph::IotaOp>(op);
}

/// Whether some places along an axis can be computed without the others.
bool splitsAlong(mlir::Value value, int64_t axis);

/// The weights are views and elementwise ops of sources.
class Widener {
public:
  explicit Widener(graph::Builder &b) : b(b) {}

  /// Picks `count` places along an axis of a source.
  using Pick = llvm::function_ref<graph::Tensor(graph::Tensor source, int64_t axis)>;

  /// Of a slice, it computes no more than that where it can.
  graph::Tensor whole(mlir::Value value);
  graph::Tensor part(mlir::Value value, int64_t axis, const graph::Dim &count, Pick pick);

private:
  graph::Tensor finish(mlir::Operation *op, llvm::ArrayRef<graph::Tensor> operands,
                       const graph::Shape &shape);

  graph::Builder &b;
};

} // namespace gradc::plan
