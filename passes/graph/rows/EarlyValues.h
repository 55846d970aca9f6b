// The values of an entry that take no product and no trainable tensor to compute.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

/// Whether an op multiplies matrices or the like, or may.
bool isHeavy(mlir::Operation *op);

/// Tells the reads whose value training neither changes nor differentiates.
class FrozenReads {
public:
  explicit FrozenReads(mlir::ModuleOp module);
  bool contains(ReadOp read) const { return names.contains({read.getSlot(), read.getNameAttr()}); }

private:
  llvm::DenseSet<std::pair<Slot, mlir::StringAttr>> names;
};

class EarlyValues {
public:
  explicit EarlyValues(EntryOp entry);
  EarlyValues(const EarlyValues &) = delete;
  EarlyValues &operator=(const EarlyValues &) = delete;
  ~EarlyValues() { prologueEnd->erase(); }

  /// Such a value is cheap to compute again for any rows. Dropout's mask is one.
  bool isLight(mlir::Value value) const { return facts.contains(value); }
  /// Whether it is light and not random, so that it may decide which rows are computed.
  bool isKnown(mlir::Value value) const { return isLight(value) && !facts.at(value).isRandom; }
  /// Moves a known value into the prologue.
  Tensor hoisted(mlir::Value value);

  /// Adds to the prologue, which precedes all else in the entry.
  Builder b;

private:
  struct Fact {
    int depth = 0;
    bool isRandom = false;
  };

  llvm::DenseMap<mlir::Value, Fact> facts;
  llvm::DenseSet<mlir::Operation *> moved;
  mlir::Operation *prologueEnd;
};

} // namespace gradc::graph
