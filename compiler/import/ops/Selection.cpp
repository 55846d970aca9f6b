// The ops whose results have a length that depends on data.
#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

Tensor flat(Tensor x) { return x.reshape(product(x.shape())); }

RowList placesOf(Node &n, Tensor mask) { return listRows(mask, n.translator.nameExtent(n.record)); }

Results nonZero(Node &n) {
  Tensor x = n.input(0);
  Tensor places = placesOf(n, flat(x).convert(n.b.getI1Type())).places;
  if (x.rank() == 0)
    return n.b.splat({0, places.extent(0)}, 0, places.element());
  Tensors coordinates(x.rank());
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    coordinates[axis] = binary(BinaryKind::Rem, places, n.b.dim(x.extent(axis)));
    places = places / n.b.dim(x.extent(axis));
  }
  coordinates[0] = places;
  for (auto [coordinate, extent] : llvm::zip(coordinates, x.shape()))
    n.facts.assumeBounds(coordinate, {0, extent - 1});
  return stack(coordinates, 0);
}

Results compress(Node &n) {
  Tensor x = n.has("axis") ? n.input(0) : flat(n.input(0));
  int64_t axis = n.axis(x.rank(), 0);
  Tensor places = placesOf(n, n.input(1, 1, 1).convert(n.b.getI1Type())).places;
  if (!provablyAtMost(n.input(1).extent(0), x.extent(axis)))
    n.checkRange(places, 0, x.extent(axis) - 1, "a place that its condition selects");
  return take(x, places, axis);
}

/// The order of a matrix's rows, as that of words. Equal ones keep theirs.
Tensor sortRows(Tensor matrix) {
  Builder &b = matrix.builder();
  if (matrix.extent(1) == 1)
    return flat(matrix).sortIndices(0, false);
  auto byColumn = [](ArrayRef<Tensor> order, ArrayRef<Tensor> column) -> Tensors {
    return {take(order[0], take(column[0], order[0], 0).sortIndices(0, false), 0)};
  };
  return b.loop(matrix.extent(1), b.iota(matrix.extent(0), 0), matrix.transpose({1, 0}), byColumn,
                /*reverse=*/true)[0];
}

Results unique(Node &n) {
  Builder &b = n.b;
  Tensor x = n.has("axis") ? n.input(0) : flat(n.input(0));
  int64_t axis = n.axis(x.rank(), 0);
  Dim length = x.extent(axis);
  Tensor rows = x.moveAxis(axis, 0);
  rows = rows.reshape({length, product(ShapeRef(rows.shape()).drop_front())});
  rows = rows.element().isInteger(1) ? rows.convert(b.getI8Type()) : rows;
  Tensor order = sortRows(rows.isFloat() ? rows.stopGradient() : rows);
  Tensor sorted = take(rows, order, 0);
  Tensor place = b.iota(length, 0);
  Tensor isFirst =
      notEqual(sorted, take(sorted, maximum(place - 1, 0), 0)).reduce(Combiner::Max, 1) |
      equal(place, 0);

  Tensor starts = placesOf(n, isFirst).places;
  Dim count = starts.extent(0);
  Tensor firsts = take(order, starts, 0);
  Tensor counts = concat({starts, b.dim(length).reshape({1})}, 0).sliceAxis(0, 1, count) - starts;
  Tensor groups = isFirst.convert(order.element()).scan(Combiner::Sum, 0) - 1;
  if (!n.flag("sorted", true)) {
    Tensor asMet = firsts.sortIndices(0, false);
    firsts = take(firsts, asMet, 0);
    counts = take(counts, asMet, 0);
    groups = take(asMet.sortIndices(0, false), groups, 0);
  }
  return {take(x, firsts, axis), firsts, order.scatter(Combiner::Replace, groups, order, -1),
          counts};
}

} // namespace

OpRows selectionOps() {
  return {
      {"Compress", 9, 2, compress},
      {"NonZero", 9, 1, nonZero},
      {"Unique", 11, 1, unique},
  };
}

} // namespace gradc::importer
