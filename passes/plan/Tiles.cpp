#include "passes/plan/Tiles.h"

using namespace gradc::graph;

namespace gradc::plan {
namespace {

/// A name for an index that is not also the name of one of the model's dimensions.
std::string indexName(Builder &b, llvm::StringRef stem) {
  mlir::Operation *parent = b.getBlock()->getParentOp();
  std::string name = stem.str();
  for (bool taken = true; std::exchange(taken, false);) {
    for (DeclareOp input : parent->getParentOfType<mlir::ModuleOp>().getOps<DeclareOp>())
      if (input.getSlot() == Slot::Input)
        for (const Dim &extent : shapeOf(input.getType()))
          extent.forEachSymbol([&](const DimAtom &symbol) { taken |= symbol.name == name; });
    if (taken)
      name += "_";
  }
  return name;
}

} // namespace

Tensors tile(Builder &b, llvm::ArrayRef<TileLoop> loops, bool parallel,
             llvm::function_ref<Pieces(ShapeRef)> body) {
  auto indexOf = [&](const TileLoop &loop) {
    return Dim::symbol(indexName(b, loop.name), 0, std::max<int64_t>(loop.count.upper() - 1, 0));
  };
  Shape indices = llvm::map_to_vector<4>(loops, indexOf);
  Shape counts = llvm::map_to_vector<4>(loops, [](const TileLoop &loop) { return loop.count; });

  // The result types are known only once the body is built, so it starts out in another op.
  auto draft = TilesOp::create(b, mlir::TypeRange(), indices, counts, b.getArrayAttr({}),
                               llvm::ArrayRef<bool>(), parallel);
  b.createBlock(&draft.getRegion());
  Pieces pieces = body(indices);
  Tensors values = llvm::map_to_vector(pieces, [](const Piece &piece) { return piece.value; });
  mlir::Block *block = b.getBlock();
  b.setInsertionPointAfter(draft);
  if (llvm::all_of(counts, [](const Dim &count) { return count == 1; }) &&
      block->getOps<BindOp>().empty()) {
    draft->getBlock()->getOperations().splice(draft->getIterator(), block->getOperations());
    draft.erase();
    return values;
  }
  auto atEnd = mlir::OpBuilder::atBlockEnd(block);
  YieldOp::create(atEnd, b.getLoc(), valuesOf(values));

  llvm::SmallVector<mlir::Type> types;
  llvm::SmallVector<mlir::Attribute> starts;
  llvm::SmallVector<bool> summed;
  for (const Piece &piece : pieces) {
    types.push_back(tensorType(piece.whole, piece.value.element()));
    starts.push_back(DimsAttr::get(b.getContext(), piece.starts));
    summed.push_back(piece.summed);
  }
  auto op = TilesOp::create(b, types, indices, counts, b.getArrayAttr(starts), summed, parallel);
  op.getRegion().takeBody(draft.getRegion());
  draft.erase();
  return b.finish(op);
}

AxisParts::AxisParts(Dim whole, int64_t most) : extent(std::move(whole)) {
  int64_t largest = std::max<int64_t>(extent.upper(), 1);
  step = llvm::divideCeilSigned(largest, llvm::divideCeilSigned(largest, most));
}

Dim AxisParts::length(const Dim &index) const {
  if (count() == 1)
    return extent;
  return exactDiv(extent, step) ? step : max(min(extent - start(index), step), 1);
}

} // namespace gradc::plan
