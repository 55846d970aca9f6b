#include "passes/plan/RowSums.h"

#include "dialects/graph/TargetFacts.h"
#include "dialects/plan/Ops.h"

using namespace gradc::graph;

namespace gradc::plan {
namespace {

TargetFacts targetAt(const Builder &b) { return targetOf(b.getBlock()->getParentOp()); }

Tensor alongRows(Tensor perRow, const Dim &width) {
  return perRow.broadcast({perRow.extent(0), width}, 0);
}

Tensor takeRows(Tensor table, Tensor rows) {
  Dim width = table.extent(1);
  return table.gather({rows.extent(0), width}, alongRows(rows, width), {-1, 1});
}

/// A vector of `length` that is -1 except for `values` at `places`.
Tensor placed(Tensor values, Tensor places, const Dim &length) {
  return values.builder()
      .splat(length, -1, values.element())
      .scatter(Combiner::Replace, values, places, -1);
}

/// The lookups of a table in the order of their rows. Those of one row are a group.
class Groups {
public:
  Groups(Tensor numbers, const Dim &tableRows)
      : b(numbers.builder()), lookups(numbers.extent(0)), count(min(lookups, tableRows + 1)),
        none(b.dim(tableRows)), target(targetAt(b)) {
    Tensor keys = select(numbers < 0, none, numbers);
    // A radix sort that runs in blocks makes a pass for each byte, whatever the keys are.
    unsigned bits =
        std::max(8U, llvm::bit_ceil<unsigned>(llvm::bit_width<uint64_t>(tableRows.upper())));
    order = (target.residentBlocks > 0 ? keys.convert(b.getIntegerType(bits, /*isSigned=*/false))
                                       : keys)
                .sortIndices(0, /*descending=*/false);
    sorted = keys.gather(lookups, order, -1);
    startsAnother = notEqual(sorted, sorted.gather(lookups, b.iota(lookups, 0) - 1, -1));
    ofSorted = startsAnother.convert(b.getI64Type()).scan(Combiner::Sum, 0);
  }

  Tensor rows() const {
    Tensor numbers = select(equal(sorted, none), -1, sorted);
    if (target.fastScatters)
      return placed(numbers, ofSorted, count);
    Tensor isFirst = startsAnother | equal(b.iota(lookups, 0), 0);
    return b.make<PlaceOp>(count, numbers.element(), numbers, select(isFirst, ofSorted, -1));
  }

  /// Adds up the rows of `values` within each group.
  Tensor sums(Tensor values) const {
    Shape shape = {count, values.extent(1)};
    if (target.takesSegmentSums)
      return b.make<SegmentSumOp>(shape, values.element(), values, order, ofSorted);
    return b.splat(shape, 0, values.element())
        .scatter(Combiner::Sum, values, alongRows(placed(ofSorted, order, lookups), shape[1]),
                 {-1, 1});
  }

private:
  Builder &b;
  Dim lookups, count;
  Tensor none, order, sorted, startsAnother, ofSorted;
  TargetFacts target;
};

/// Adds up the `values` that have the same row number. Those numbered -1 are dropped.
RowSums groupRows(Tensor numbers, Tensor values, const Dim &tableRows, bool averaged) {
  Builder &b = numbers.builder();
  Groups groups(numbers, tableRows);
  Tensor rows = groups.rows();
  mlir::Type wide = values.element().isF64() ? values.element() : b.getF32Type();
  Tensor sums = groups.sums(values.convert(wide));
  if (averaged)
    sums = sums / maximum(groups.sums(b.splat({numbers.extent(0), 1}, 1, wide)), 1);
  Dim kept = min(numbers.extent(0), tableRows);
  return {rows.sliceAxis(0, 0, kept), sums.sliceAxis(0, 0, kept).convert(values.element())};
}

} // namespace

RowSums RowSums::of(Builder &b, llvm::ArrayRef<EmbeddingGradOp> gradients) {
  Dim tableRows = shapeOf(gradients.front()->getResult(0))[0];
  Tensors rows;
  Tensors sums;
  for (EmbeddingGradOp op : gradients) {
    Tensor numbers = b(op.getIndices());
    if (op.getPaddingIndex() >= 0)
      numbers = select(equal(numbers, b.dim(op.getPaddingIndex())), -1, numbers);
    RowSums own =
        groupRows(numbers, b(op.getResultGradient()), tableRows, op.getScaleByFrequency());
    if (gradients.size() == 1)
      return own;
    rows.push_back(own.rows);
    sums.push_back(own.sums);
  }
  return groupRows(concat(rows, 0), concat(sums, 0), tableRows, /*averaged=*/false);
}

Tensor RowSums::dense(const Dim &tableRows) const {
  Builder &b = rows.builder();
  Tensor numbers = b.iota(rows.shape(), 0);
  Tensor place = targetAt(b).fastScatters
                     ? placed(numbers, select(rows < 0, b.dim(tableRows), rows), tableRows + 1)
                           .sliceAxis(0, 0, tableRows)
                     : b.make<PlaceOp>(tableRows, numbers.element(), numbers, rows);
  return select(alongRows(place, sums.extent(1)) < 0, 0, takeRows(sums, place));
}

Tensor RowSums::rowsOf(Tensor table) const { return takeRows(table, rows); }

} // namespace gradc::plan
