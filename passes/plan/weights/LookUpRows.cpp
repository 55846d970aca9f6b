#include "dialects/graph/ComputedExtents.h"
#include "dialects/graph/Rearranging.h"
#include "dialects/graph/TargetFacts.h"
#include "passes/graph/simplify/Simplify.h"
#include "passes/plan/Passes.h"
#include "passes/plan/Tiles.h"
#include "passes/plan/weights/Frozen.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_LOOKUPROWS
#include "passes/plan/Passes.h.inc"

namespace {

/// The axes of the result that run along a row.
Axes axesOfRow(GatherOp op) {
  return llvm::filter_to_vector<4>(op.getAxes(), [](int64_t axis) { return axis >= 0; });
}

int64_t indexedAxis(GatherOp op) { return llvm::find(op.getAxes(), -1) - op.getAxes().begin(); }

bool takesWholeRows(GatherOp op) {
  Shape table = shapeOf(op.getInput());
  Axes ofRow = axesOfRow(op);
  return op.getIndices().size() == 1 && maxElements(shapeOf(op)) > 0 &&
         extentsAt(shapeOf(op), ofRow) ==
             extentsAt(table, otherAxes(indexedAxis(op), std::ssize(table))) &&
         llvm::none_of(ofRow, [&](int64_t axis) { return variesAlong(op.getIndices(), axis); });
}

void lookUpRows(GatherOp op) {
  graph::Builder b(op.getLoc(), op);
  Shape shape = shapeOf(op);
  Axes ofRow = axesOfRow(op);
  Axes order = otherAxes(ofRow, rankOf(op));
  Dim count = product(extentsAt(shape, order));
  order.append(ofRow);

  Tensor indices = b(op.getIndices().front());
  for (int64_t axis : ofRow)
    indices = indices.sliceAxis(axis, 0, 1);
  indices = indices.reshape(count);
  Tensor table = b(op.getInput()).moveAxis(indexedAxis(op), 0);
  Shape whole = table.shape();
  whole[0] = count;
  Tensors rows = tile(b, TileLoop{"lookup", count}, /*parallel=*/true, [&](ShapeRef at) {
    Dim row = bindExtent(indices.sliceAxis(0, at[0], 1).reshape({}), "looked_up_row", 0,
                         table.extent(0).constant() - 1);
    Piece piece{table.sliceAxis(0, row, 1), whole, Shape(whole.size())};
    piece.starts[0] = at[0];
    return Pieces{piece};
  });
  op.replaceAllUsesWith(
      rows[0].reshape(extentsAt(shape, order)).transpose(inversePermutation(order)).value());
}

struct LookUpRows : impl::LookUpRowsBase<LookUpRows> {
  void runOnOperation() override {
    Frozen frozen(getOperation());
    TargetFacts target = targetOf(getOperation());
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      auto lookups = llvm::filter_to_vector(entry.getOps<GatherOp>(), [&](GatherOp op) {
        Value table = op.getInput();
        return target.hostReadsMemory && frozen.behind(beforeViews(table)) &&
               bytesOf(table) > target.pieceBytes / 2 && takesWholeRows(op);
      });
      if (failed(reportErrors(entry, [&] { llvm::for_each(lookups, lookUpRows); })))
        return signalPassFailure();
      if (!lookups.empty())
        removeDeadCode(entry);
    }
  }
};

} // namespace
} // namespace gradc::plan
