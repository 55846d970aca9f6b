// Work that is done again on purpose, so that its first result need not stay in memory.
#pragma once

#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/Operation.h>

namespace gradc::plan {

/// Gives an op an attribute that equals no other op's, so that no pass finds the two the same.
inline void keepApart(mlir::Operation *op) {
  op->setDiscardableAttr("plan.apart",
                         mlir::DistinctAttr::create(mlir::UnitAttr::get(op->getContext())));
}

} // namespace gradc::plan
