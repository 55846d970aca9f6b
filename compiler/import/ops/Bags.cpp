#include "compiler/import/ops/Bags.h"

#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// Combines the rows of each bag.
class Bags {
public:
  Bags(Node &n, Tensor offsets, const Dim &rows) : count(offsets.extent(0) - 1) {
    Builder &b = n.b;
    if (std::optional<Dim> each = count == 0 ? std::nullopt : exactDiv(rows, count)) {
      Tensor isEven = equal(offsets, b.iota(offsets.shape(), 0) * b.dim(*each));
      DenseElementsAttr known = n.facts.constant(isEven.reduce(Combiner::Min, 0));
      length = known && known.getSplatValue<bool>() ? each : std::nullopt;
    }
    if (length)
      return;
    n.checkRange(offsets, 0, rows, "an offset of its bags");
    Tensor ends = offsets.sliceAxis(0, 1, count);
    b.check(offsets.sliceAxis(0, 0, count) <= ends, ends,
            n.record.label() + ": the offsets of its bags must not fall, as they do to {}");
    // Bag 0 takes the rows before the first offset, and the last bag those after the last.
    numbers = b.splat(rows + 1, 0, offsets.element())
                  .scatter(Combiner::Sum, offsets.filled(1), offsets, -1)
                  .scan(Combiner::Sum, 0)
                  .sliceAxis(0, 0, rows);
  }

  Tensor combine(Combiner kind, Tensor rows) const {
    Dim width = rows.extent(1);
    if (length)
      return rows.reshape({count, *length, width}).reduce(kind, 1);
    return rows.builder()
        .identity(kind, rows.element())
        .broadcast({count + 2, width}, {})
        .scatter(kind, rows, numbers.broadcast(rows.shape(), 0), {-1, 1})
        .sliceAxis(0, 1, count);
  }

private:
  Dim count;
  /// That of each, if all are known to have the same. Otherwise each row has the number of its bag.
  std::optional<Dim> length;
  Tensor numbers;
};

} // namespace

Results reduceBags(Node &n, const BagLoop &loop) {
  Builder &b = n.b;
  auto vector = [&](ValueId id) {
    Tensor x = n.translator.valueOf(id);
    return x.reshape(product(x.shape()));
  };
  Tensor indices =
      loop.indices == noValue ? Tensor() : vector(loop.indices).convert(b.getI64Type());
  Tensor rows = n.translator.valueOf(loop.rows == noValue ? loop.table : loop.rows);
  expect(rows.rank() == 2 && rows.isFloat(), "its bags must hold rows of a floating-point matrix");
  if (loop.rows == noValue) {
    n.translator.noteIndexLimit(indices, rows.extent(0).lower());
    n.checkRange(indices, 0, rows.extent(0) - 1, "an index of its bags");
    rows = take(rows, indices, 0);
  }
  Type element = rows.element();
  Shape column = {rows.extent(0), 1};
  rows = widened(rows);
  if (loop.weights != noValue)
    rows = rows * n.fit(vector(loop.weights), column[0], "the weights")
                      .reshape(column)
                      .convert(rows.element());

  Combiner kind = loop.mode == BagLoop::Mode::Max ? Combiner::Max : Combiner::Sum;
  Tensor counts = b.splat(column, 1, rows.element());
  if (loop.padding != noValue) {
    Tensor counted = notEqual(n.fit(indices, column[0], "the indices"),
                              n.translator.valueOf(loop.padding).convert(b.getI64Type()))
                         .reshape(column);
    rows = select(counted, rows, b.identity(kind, rows.element()));
    counts = counted.convert(rows.element());
  }
  Bags bags(n, vector(loop.offsets).convert(b.getI64Type()), rows.extent(0));
  Tensor combined = bags.combine(kind, rows);
  counts = bags.combine(Combiner::Sum, counts);
  if (loop.mode == BagLoop::Mode::Mean)
    combined = combined / maximum(counts, 1);
  if (loop.mode == BagLoop::Mode::Max)
    combined = select(counts > 0, combined, 0);
  if (loop.rows == noValue)
    return combined.convert(element);
  Tensors results(2, b.dim(combined.extent(0)));
  results[loop.result] = combined.convert(element);
  return results;
}

Results passBags(Node &n) { return n.hasInput(0) ? n.input(0) : n.b.dim(0); }

} // namespace gradc::importer
