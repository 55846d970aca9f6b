// The conditions on named dimensions under which a program is valid and stays within its buffers.
#pragma once

#include "compiler/import/translate/Facts.h"
#include "dialects/graph/ComputedExtents.h"

#include <llvm/ADT/MapVector.h>

namespace gradc::importer {

class Requirements {
public:
  /// A condition on a computed dimension becomes a check, where the builder is.
  explicit Requirements(Builder &b) : b(b) {}

  /// Names what the next requirements are for, such as a node.
  std::string subject;

  /// Throws if `value` is always negative. `problem` says what is wrong when it is.
  void nonNegative(const Dim &value, const llvm::Twine &problem);
  /// Requires two extents to be equal, and returns the simpler. Throws if they cannot be, or if
  /// that would pin a ranged dimension to one size.
  Dim equate(const Dim &a, const Dim &b, const llvm::Twine &problem);

  /// Adds what the ops leave to graph.require: extents are not negative, reshapes keep their
  /// elements, and slices, pads, windows and gathers are in bounds.
  void coverOps(EntryOp entry);
  void emit() const;

  /// Pairs of named dimensions that were found to be equal.
  std::vector<std::pair<std::string, std::string>> equalNames;

private:
  void cover(mlir::Operation *op);
  void inside(const Dim &index, const Dim &extent, const Dim &count);

  Builder &b;
  llvm::MapVector<DimsAttr, std::string> messages;
};

} // namespace gradc::importer
