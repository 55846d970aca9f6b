// Copies of parameters in another type, made away from where they are used.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::plan {

/// Whether it reads a parameter, or joins some.
bool isParameterOrJoined(mlir::Operation *op);
/// Such an op's result in another type, from reads of its own and kept apart from other copies.
graph::Tensor convertedAnew(graph::Builder &b, mlir::Operation *op, mlir::Type element);
/// Whether convertedAnew may have made it.
bool isWeightCopy(mlir::Operation *op);

} // namespace gradc::plan
