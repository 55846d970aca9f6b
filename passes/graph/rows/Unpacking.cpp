#include "passes/graph/rows/Unpacking.h"

#include "dialects/graph/Rearranging.h"
#include "passes/graph/Formulas.h"

using namespace mlir;

namespace gradc::graph {

ValueRange packingOf(Operation *op) {
  return TypeSwitch<Operation *, ValueRange>(op)
      .Case<AttentionOp, AttentionGradOp>([](auto typed) { return typed.getPacking(); })
      .Default(ValueRange());
}

Tensors withoutPacking(Operation *op, Builder &b) {
  Tensors packing = b.wrap(packingOf(op));
  if (packing.empty())
    return {};
  const Axes headsInside = {0, 2, 1, 3};
  auto listOf = [&](size_t i) { return ArrayRef(packing).slice(i == 1 || i == 2 ? 2 : 0, 2); };

  Tensors operands = b.wrap(op->getOperands().drop_back(packing.size()));
  for (auto [i, x] : llvm::enumerate(operands)) {
    if (i >= 3 && i <= 6)
      continue;
    Tensor rows = listOf(i)[1];
    Value narrow = narrowSourceOf(x);
    Tensor source = (narrow ? b(narrow) : x).transpose(headsInside);
    x = takeRows(source, 1, rows.reshape(product(rows.shape())))
            .reshape({rows.extent(0), rows.extent(1), x.extent(1), x.extent(3)})
            .transpose(headsInside)
            .convert(x.element());
  }
  auto shapes = llvm::map_to_vector(ArrayRef(operands).take_front(op->getNumResults()),
                                    [](Tensor x) { return x.shape(); });
  shapes[0].back() = shapeOf(op->getResult(0)).back();

  Tensors results = copyOnto(b, op, operands, shapes);
  for (auto [i, x] : llvm::enumerate(MutableArrayRef(results).take_front(3))) {
    Shape rows = {1, x.extent(0) * x.extent(2), x.extent(1), x.extent(3)};
    x = takeRows(x.transpose(headsInside).reshape(rows), 1, listOf(i)[0]).transpose(headsInside);
  }
  return results;
}

void unpackAttention(ModuleOp module) {
  SmallVector<Operation *> packed;
  module.walk([&](Operation *op) {
    if (!packingOf(op).empty())
      packed.push_back(op);
  });
  for (Operation *op : packed) {
    Builder b(op->getLoc(), op);
    op->replaceAllUsesWith(valuesOf(withoutPacking(op, b)));
    op->erase();
  }
}

} // namespace gradc::graph
