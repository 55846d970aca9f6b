#pragma once

#include "dialects/graph/Ops.h"
#include "dialects/plan/WholeOps.h"

#include "dialects/plan/Dialect.h.inc"
#include "dialects/plan/Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/plan/Types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/plan/Attributes.h.inc"
#define GET_OP_CLASSES
#include "dialects/plan/Ops.h.inc"

namespace gradc::plan {

using graph::Axes;
using graph::AxesRef;
using graph::Dim;
using graph::Shape;
using graph::ShapeRef;

/// What each partial result of a chunked kernel takes in its workspace.
constexpr int64_t partialResultBytes = 8;

/// Of a declaration: GRADC_ABI_MAPPED.
constexpr llvm::StringLiteral mappedMark = "mapped";

mlir::MemRefType viewType(ShapeRef extents, ShapeRef strides, mlir::Type element);
ViewAttr viewOf(mlir::Value memref);

/// Whether a kernel stores to this argument of its own.
bool isWritten(mlir::Value argument);

/// The slot, constant or allocation that an address lies in.
mlir::Operation *memoryBehind(mlir::Value address);

/// The op of this kind that is a kernel's work, or null.
template <typename Op>
Op wholeOpOf(KernelOp kernel) {
  return mlir::dyn_cast_or_null<Op>(kernel.getBody()->empty() ? nullptr
                                                              : &kernel.getBody()->back());
}

/// The parallel loops and then the reduced ones.
Shape loopsOf(KernelOp kernel);

/// The strides of a dense tensor whose axes lie in `order`, outermost first.
Shape denseStrides(ShapeRef shape, AxesRef order);
inline Shape rowMajorStrides(ShapeRef shape) {
  return denseStrides(shape, graph::allAxes(std::ssize(shape)));
}

/// The order of a convolution's tensor in which axis 1 is innermost.
Axes channelsLast(int64_t rank);

/// The outermost parallel tiles around `op`, or null.
TilesOp parallelTilesAround(mlir::Operation *op);

/// How many places a host call has for tensors.
int64_t tensorCountOf(HostOp op);

/// The dimension that counts the stored rows of a parameter's row-sparse gradient.
Dim storedRowsOf(graph::DeclareOp parameter);

/// The order of a declared tensor's axes in memory, outermost first.
Axes storageOrderOf(graph::DeclareOp declaration);

} // namespace gradc::plan
