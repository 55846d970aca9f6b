// Which parts of the mapped weights each step of a planned entry reads.
#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::plan {

class Fetching {
public:
  explicit Fetching(mlir::ModuleOp module);

  /// Workers cannot fetch, so tiles that go through a large weight must run in turn. This comes
  /// before the entry's memory is planned.
  void serializeTiles(EntryOp entry) const;
  /// The most that is resident at once after `addSteps`.
  int64_t residentBytes(EntryOp entry) const;
  /// Fetches what each step reads and releases it afterwards, and foresees what comes next.
  void addSteps(EntryOp entry) const;

private:
  struct Range {
    mlir::Value start;
    Dim bytes;
    int64_t mostBytes;
  };
  using Ranges = llvm::SmallVector<Range, 4>;

  /// 0 unless it lies in a mapped weight.
  int64_t bytesBehind(mlir::Value address) const;
  Ranges wholeWeightsOf(mlir::Operation *step) const;
  Ranges rangesOf(LaunchOp launch) const;
  /// Whether the steps in its regions each fetch for themselves.
  bool fetchesInside(mlir::Operation *step) const;
  void forEachStep(mlir::Operation *parent,
                   llvm::function_ref<void(mlir::Operation *, const Ranges &)> visit) const;

  mlir::SymbolTable kernels;
  llvm::DenseMap<mlir::StringAttr, int64_t> mapped;
  int64_t pieceBytes;
};

} // namespace gradc::plan
