// Sets of rows that are known once a call has its inputs. They are described first, and only those
// that are packed get code.
#pragma once

#include "dialects/graph/ComputedExtents.h"
#include "passes/graph/rows/Placement.h"
#include "passes/graph/rows/Visibility.h"

#include <deque>

namespace gradc::graph {

/// The rows of some seeds, and all that those see through some masks of attention, again and again.
/// All layers of a transformer so get one set. A null pointer to one stands for every row.
struct RowSet {
  Shape domain;
  llvm::SmallVector<size_t, 2> seeds, masks;

  bool operator==(const RowSet &) const = default;
};

/// Equal sets have one address.
class RowSets {
public:
  explicit RowSets(EarlyValues &early) : early(early) {}

  /// Those of `within` at which a known tensor is not zero, or else is. It returns `within` for a
  /// tensor that is no mask of whole rows.
  const RowSet *where(mlir::Value mask, bool holds, const Placement &placement,
                      const RowSet *within);
  /// Those that a slice takes, for the rows `within` of its result.
  const RowSet *slicedBy(SliceOp op, const Placement &ofInput, const RowSet *within,
                         const Placement &ofResult);
  const RowSet *gatheredBy(GatherOp op, const Placement &ofInput);
  const RowSet *keysFor(AttentionOp op, const RowSet *queries);
  const RowSet *either(const RowSet *a, const RowSet *b);

  /// Built in the prologue.
  RowList listOf(const RowSet *rows, ShapeRef domain);

private:
  struct Seed {
    llvm::SmallVector<const void *> recipe;
    Placement placement;
    /// Whether only the data limits how many rows it has.
    bool followsData;
    int64_t most;
    /// A bool for each row.
    std::function<Tensor()> build;
    Tensor built;
  };

  const RowSet *only(Seed seed);
  const RowSet *intern(RowSet rows);
  int64_t mostOfSeeds(const RowSet &rows) const;
  Tensor maskOf(const RowSet *rows, ShapeRef domain);
  Tensor closureOf(Tensor seeded, llvm::ArrayRef<size_t> through);

  EarlyValues &early;
  std::deque<Seed> seeds;
  std::deque<Visibility> masks;
  std::deque<RowSet> sets;
  llvm::DenseMap<const RowSet *, Tensor> builtMasks;
  llvm::DenseMap<const RowSet *, RowList> lists;
};

} // namespace gradc::graph
