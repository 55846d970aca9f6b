#include "passes/plan/Spans.h"

#include "dialects/graph/ComputedExtents.h"
#include "dialects/graph/OpKinds.h"
#include "passes/graph/Formulas.h"

using namespace gradc::graph;

namespace gradc::plan {

Dim bindElement(Tensor table, ShapeRef at, llvm::StringRef name, int64_t least, int64_t most) {
  return bindExtent(table.slice(Shape(at.size(), 1), at, Axes(at.size(), 1)).reshape({}), name,
                    least, most);
}

Dim bindCount(Tensor table, ShapeRef at, llvm::StringRef name, const Dim &extent, int64_t step) {
  if (!exactDiv(extent, step))
    return bindElement(table, at, name, 1, extent.upper());
  Tensor count = table.slice(Shape(at.size(), 1), at, Axes(at.size(), 1)).reshape({});
  return step * bindExtent(count / static_cast<double>(step), name, 1, extent.upper() / step);
}

Tensor Span::of(Tensor packed, const Dim &head, const Dim &heads) const {
  mlir::Value narrow = narrowSourceOf(packed);
  Tensor source = (narrow ? packed.builder()(narrow) : packed).sliceAxis(1, head, heads);
  return takeRows(source, 2, rows).convert(packed.element());
}

Piece Span::pieceOf(Tensor part, ShapeRef whole, const Dim &head) const {
  Shape shape = part.shape();
  shape[1] = rowCount;
  return {part.gather(shape, positions.broadcast(shape, 1), {0, -1, 2, 3}),
          Shape(whole),
          {0, firstRow, head, 0}};
}

Spans::Spans(Tensor places, Tensor rows, int64_t step) : places(places), rows(rows), step(step) {
  Builder &b = rows.builder();
  Tensor isThere = rows >= 0;
  Tensor position = b.iota(rows.shape(), 1);
  auto multiple = static_cast<double>(step);
  Tensor last = select(isThere, position, 0).reduce(Combiner::Max, 1);
  Tensor first = select(isThere, position, b.dim(rows.extent(1))).reduce(Combiner::Min, 1);
  firsts = minimum(first, last) / multiple * multiple;
  lengths = minimum((last / multiple + 1) * multiple, b.dim(rows.extent(1))) - firsts;
  rowCounts = isThere.convert(b.getI64Type()).sum(1);
  firstRows = rowCounts.scan(Combiner::Sum, 0) - rowCounts;
}

Span Spans::bind(const Dim &sample, llvm::StringRef name) const {
  Dim extent = rows.extent(1);
  int64_t allRows = places.extent(0).upper();
  Span span{
      bindElement(firsts, sample, name.str() + "_start", 0, extent.upper() - 1),
      bindCount(lengths, sample, name, extent, step),
      bindElement(firstRows, sample, name.str() + "_row", 0, allRows),
      bindElement(rowCounts, sample, name.str() + "_rows", 0, std::min(extent.upper(), allRows))};
  span.rows = rows.slice({1, span.length}, {sample, span.first}, {1, 1}).reshape(span.length);
  span.positions = places.sliceAxis(0, span.firstRow, span.rowCount) -
                   rows.builder().dim(sample * extent + span.first);
  return span;
}

} // namespace gradc::plan
