#include "dialects/graph/ComputedExtents.h"

#include <llvm/ADT/StringSet.h>

using namespace mlir;

namespace gradc::graph {
namespace {

void checkBindings(Block &block, llvm::StringSet<> bound) {
  auto checkUses = [&](Operation *op) {
    forEachComputed(op, [&](const DimAtom &symbol) {
      if (!bound.contains(symbol.name))
        throw Error("the extent " + symbol.shownName() +
                    " depends on data, and is used before it is known or outside the branch or "
                    "loop that computes it");
    });
  };
  for (Operation &op : block) {
    if (auto binding = dyn_cast<BindOp>(op); binding && !bound.insert(binding.symbol().name).second)
      throw Error("the dimension " + binding.symbol().shownName() + " is bound twice");
    checkUses(&op);
    for (Region &region : op.getRegions())
      checkBindings(region.front(), bound);
  }
}

} // namespace

Dim bindExtent(Tensor value, StringRef name, int64_t least, int64_t most) {
  Dim dimension = Dim::computed(name, least, most);
  if (!dimension.isStatic())
    value.builder().finish(BindOp::create(value.builder(), ShapeRef(dimension), value.value()));
  return dimension;
}

Dim bindIndex(Tensor value, StringRef name, int64_t count) {
  Dim index = bindExtent(value, name, 0, count - 1);
  Builder &b = value.builder();
  if (!index.isStatic())
    std::prev(b.getInsertionPoint())->setAttr(indexMark, b.getUnitAttr());
  return index;
}

void guard(Builder &b, const Dim &nonNegative, const Twine &message) {
  Tensor value = b.dim(nonNegative);
  CheckOp::create(b, value >= 0, value, message.str())->setAttr(guardMark, b.getUnitAttr());
}

void forEachComputed(Operation *op, function_ref<void(const DimAtom &)> visit) {
  auto among = [&](ShapeRef dims) {
    for (const Dim &dim : dims)
      dim.forEachSymbol([&](const DimAtom &symbol) {
        if (symbol.isComputed())
          visit(symbol);
      });
  };
  for (TypeRange types : {TypeRange(op->getOperands()), TypeRange(op->getResults())})
    for (Type type : types)
      if (auto dims = dyn_cast_or_null<DimsAttr>(cast<RankedTensorType>(type).getEncoding()))
        among(dims.getDims());
  TypeSwitch<Operation *>(op)
      .Case([&](DimOp dim) { among(dim.getValue()); })
      .Case<SliceOp, PadOp>([&](auto part) { among(part.getStarts()); })
      .Case<ConvOp, WindowReduceOp>([&](auto windows) { among(windows.getPads()); })
      .Case([&](LoopOp loop) { among(loop.getTripCount()); })
      .Case([&](TilesOp tiles) { among(tiles.getCounts()); })
      .Case([&](YieldOp) {
        if (auto tiles = dyn_cast<TilesOp>(op->getParentOp()))
          for (auto starts : tiles.getStarts().getAsRange<DimsAttr>())
            among(starts.getDims());
      });
}

bool namesComputed(Operation *op) {
  bool found = false;
  forEachComputed(op, [&](const DimAtom &) { found = true; });
  return found;
}

void checkBindings(EntryOp entry) { checkBindings(*entry.getBody(), {}); }

RowList listRows(Tensor mask, StringRef name, int64_t most) {
  Builder &b = mask.builder();
  Tensor ones = mask.convert(b.getI64Type());
  Dim count = bindExtent(ones.sum(), name, 0, std::min(most, mask.extent(0).upper()));
  return {(~mask).convert(b.getI8Type()).sortIndices(0, false).sliceAxis(0, 0, count),
          select(mask, ones.scan(Combiner::Sum, 0) - 1, -1)};
}

Tensor moveRows(Tensor x, Tensor sources, Tensor targets) {
  Shape shape = x.shape();
  shape[0] = sources.extent(0);
  return x.builder().make<MoveRowsOp>(shape, x.element(), x, sources, targets);
}

} // namespace gradc::graph
