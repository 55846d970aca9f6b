// What a planned module shows to the outside, numbered as the ABI numbers it.
#pragma once

#include "dialects/plan/Ops.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringSet.h>

namespace gradc::codegen {

class Interface {
public:
  explicit Interface(mlir::ModuleOp module);

  /// Throws gradc::Error for a dimension that no input determines.
  int64_t dimensionNumber(llvm::StringRef name) const;
  /// The place in its table of the tensor that a slot is named after.
  int64_t tensorNumber(graph::Slot slot, mlir::StringAttr name) const;
  /// What a call returns to fail with this message.
  int64_t statusOf(mlir::StringAttr message) const { return messages.lookup(message) + 1; }

  /// Those of the inputs, and those that a partition binds outside its regions.
  std::vector<graph::DimAtom> dimensions, computed;
  llvm::SmallVector<graph::DeclareOp> inputs, outputs, parameters;
  /// Indexed as gradc_program.features, with nulls.
  std::array<graph::DeclareOp, 2> features;
  llvm::MapVector<mlir::StringAttr, int64_t> messages;
  llvm::MapVector<plan::HostOp, int64_t> hostCalls;
  /// All constant tables, one after another.
  std::string constantBytes;
  llvm::DenseMap<mlir::Attribute, int64_t> constantOffsets;
  /// Those of gradc_abi_partition_facts.
  int64_t flagsOf(plan::PartitionOp partition) const;
  /// What a profile times: launches, and parallel tiles as a whole.
  llvm::MapVector<mlir::Operation *, int64_t> launches;
  /// The length of a table of dimensions that has room for the indices of tiles.
  int64_t dimensionSlots() const { return static_cast<int64_t>(numbers.size()); }
  /// How many of them come with the frame.
  int64_t givenDimensions() const { return firstTileIndex; }
  bool isTileIndex(const graph::DimAtom &symbol) const {
    return symbol.isComputed() ? boundIndices.contains(symbol.name)
                               : dimensionNumber(symbol.name) >= firstTileIndex;
  }

private:
  void addConstant(mlir::DenseElementsAttr value);
  /// The named dimensions, then the counts of stored rows, the computed ones, and then those of
  /// regions.
  llvm::StringMap<int64_t> numbers;
  int64_t firstTileIndex;
  llvm::StringSet<> boundIndices;
  llvm::DenseMap<std::pair<unsigned, mlir::StringAttr>, int64_t> tensors;
};

} // namespace gradc::codegen
