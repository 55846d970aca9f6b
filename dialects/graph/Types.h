// The graph dialect's attributes, and tensor types whose extents are Dims.
#pragma once

#include "dialects/Error.h"
#include "dialects/graph/Dim.h"

#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OpImplementation.h>

namespace gradc::graph::detail {
struct DimsAttrStorage;
}

#include "dialects/graph/Dialect.h.inc"
#include "dialects/graph/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/graph/Attributes.h.inc"

namespace gradc::graph {

using Axes = llvm::SmallVector<int64_t, 6>;
using AxesRef = llvm::ArrayRef<int64_t>;

constexpr int64_t maxRank = 32;
constexpr int64_t maxTensorElements = int64_t{1} << 40;

/// Throws for a negative extent, or a tensor past maxRank or maxTensorElements.
mlir::RankedTensorType tensorType(ShapeRef shape, mlir::Type element);

Shape shapeOf(mlir::Type tensor);
inline Shape shapeOf(mlir::Value tensor) { return shapeOf(tensor.getType()); }
inline mlir::Type elementOf(mlir::Type tensor) {
  return mlir::cast<mlir::ShapedType>(tensor).getElementType();
}
inline mlir::Type elementOf(mlir::Value tensor) { return elementOf(tensor.getType()); }
inline int64_t rankOf(mlir::Value tensor) {
  return mlir::cast<mlir::ShapedType>(tensor.getType()).getRank();
}

/// The size of an element in memory, where a bool takes a byte.
int64_t byteWidth(mlir::Type element);
inline int64_t maxBytes(mlir::Type tensor) {
  return maxElements(shapeOf(tensor)) * byteWidth(elementOf(tensor));
}
/// As NumPy spells it, such as `float32` or `bool`.
std::string elementName(mlir::Type element);

/// 0, 1, ..., rank - 1.
Axes allAxes(int64_t rank);
/// The axes below `rank` that are not listed, in rising order.
Axes otherAxes(AxesRef axes, int64_t rank);
Axes inversePermutation(AxesRef permutation);
/// The listed extents, in that order. Throws for an axis that `shape` lacks.
Shape extentsAt(ShapeRef shape, AxesRef axes);

/// `[a, b]` in assembly formats.
void printDims(mlir::AsmPrinter &printer, ShapeRef dims);
mlir::ParseResult parseDims(mlir::AsmParser &parser, Shape &dims);
void printDims(mlir::AsmPrinter &printer, mlir::Operation *op, DimsAttr dims);
mlir::ParseResult parseDims(mlir::AsmParser &parser, DimsAttr &dims);

} // namespace gradc::graph
