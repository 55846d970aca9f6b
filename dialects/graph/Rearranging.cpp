#include "dialects/graph/Rearranging.h"

#include <llvm/ADT/SetVector.h>

using namespace mlir;

namespace gradc::graph {

std::optional<int64_t> axisBefore(Operation *op, int64_t axis) {
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return transpose.getPermutation()[axis];
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    const int64_t *found = llvm::find(broadcast.getAxes(), axis);
    return found == broadcast.getAxes().end() ? std::optional<int64_t>()
                                              : found - broadcast.getAxes().begin();
  }
  Shape from = shapeOf(op->getOperand(0));
  Shape to = shapeOf(op->getResult(0));
  if (auto slice = dyn_cast<SliceOp>(op))
    return from[axis] == to[axis] && slice.getSteps()[axis] == 1 ? std::optional(axis)
                                                                 : std::nullopt;
  for (auto [own, extent] : llvm::enumerate(from))
    if (extent == to[axis] &&
        product(ShapeRef(from).take_front(own)) == product(ShapeRef(to).take_front(axis)))
      return own;
  return std::nullopt;
}

Tensor rearrangedAs(Operation *view, Tensor x) {
  auto transpose = dyn_cast<TransposeOp>(view);
  return transpose ? x.transpose(transpose.getPermutation())
                   : x.reshape(shapeOf(view->getResult(0)));
}

Tensors copyOnto(Builder &b, Operation *op, ArrayRef<Tensor> operands, ArrayRef<Shape> shapes) {
  Operation *copy = b.clone(*op);
  copy->setOperands(valuesOf(operands));
  for (auto [result, shape] : llvm::zip(copy->getResults(), shapes))
    result.setType(tensorType(shape, elementOf(result)));
  return b.finish(copy);
}

bool variesAlong(ValueRange tensors, int64_t ownAxis) {
  llvm::SetVector<std::pair<Value, int64_t>> found;
  for (Value tensor : tensors)
    found.insert({tensor, ownAxis});
  for (size_t i = 0; i < found.size(); ++i) {
    auto [value, axis] = found[i];
    Operation *op = value.getDefiningOp();
    if (shapeOf(value)[axis] == 1 || splatValue(value))
      continue;
    if (!op)
      return true;
    if (auto iota = dyn_cast<IotaOp>(op); iota && std::cmp_not_equal(iota.getAxis(), axis))
      continue;
    std::optional<int64_t> before = isView(op) ? axisBefore(op, axis) : std::nullopt;
    if (before || isElementwise(op)) {
      for (Value operand : op->getOperands())
        found.insert({operand, before.value_or(axis)});
    } else if (!isa<BroadcastOp>(op)) {
      return true;
    }
  }
  return false;
}

} // namespace gradc::graph
