#pragma once

#include "dialects/graph/OpKinds.h"

namespace gradc::plan {

inline int64_t bytesOf(mlir::Value value) { return graph::maxBytes(value.getType()); }

/// The parameters of a module that no call changes.
class Frozen {
public:
  explicit Frozen(mlir::ModuleOp module) {
    for (graph::DeclareOp parameter : declarationsOf(module, graph::Slot::Parameter))
      if (parameter.isFrozen())
        byName[parameter.getNameAttr()] = parameter;
  }

  /// Null unless it is a read of one.
  graph::DeclareOp behind(mlir::Value value) const {
    auto read = value.getDefiningOp<graph::ReadOp>();
    return graph::isParameterRead(read) ? byName.lookup(read.getNameAttr()) : nullptr;
  }

private:
  llvm::DenseMap<mlir::StringAttr, graph::DeclareOp> byName;
};

} // namespace gradc::plan
