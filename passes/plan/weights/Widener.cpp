#include "passes/plan/weights/Widener.h"

#include "dialects/graph/Rearranging.h"
#include "passes/plan/Apart.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {
namespace {

/// The one axis of which a slice takes some neighbours.
std::optional<int64_t> slicedAxis(Operation *op) {
  auto slice = dyn_cast<SliceOp>(op);
  if (!slice)
    return std::nullopt;
  auto axes = llvm::filter_to_vector(allAxes(rankOf(slice)),
                                     [&](int64_t axis) { return !axisBefore(op, axis); });
  return axes.size() == 1 && slice.getSteps()[axes[0]] == 1 ? std::optional(axes[0]) : std::nullopt;
}

} // namespace

bool splitsAlong(Value value, int64_t axis) {
  Operation *op = value.getDefiningOp();
  if (!isView(op))
    return llvm::all_of(op->getOperands(), [&](Value from) { return splitsAlong(from, axis); });
  if (std::optional<int64_t> before = axisBefore(op, axis))
    return splitsAlong(op->getOperand(0), *before);
  return isa<BroadcastOp>(op) || isSource(op->getOperand(0).getDefiningOp());
}

Tensor Widener::whole(Value value) {
  Operation *op = value.getDefiningOp();
  if (isSource(op))
    return b(value);
  if (std::optional<int64_t> axis = slicedAxis(op); axis && splitsAlong(op->getOperand(0), *axis)) {
    Dim count = shapeOf(value)[*axis];
    return part(op->getOperand(0), *axis, count, [&](Tensor source, int64_t own) {
      return source.sliceAxis(own, cast<SliceOp>(op).getStarts()[*axis], count);
    });
  }
  return finish(op, llvm::map_to_vector(op->getOperands(), [&](Value v) { return whole(v); }),
                shapeOf(value));
}

Tensor Widener::part(Value value, int64_t axis, const Dim &count, Pick pick) {
  Operation *op = value.getDefiningOp();
  std::optional<int64_t> before = isView(op) ? axisBefore(op, axis) : axis;
  if (isSource(op) || (!before && !isa<BroadcastOp>(op)))
    return pick(b(value), axis);
  Tensors operands;
  for (Value operand : op->getOperands())
    operands.push_back(before ? part(operand, *before, count, pick) : whole(operand));
  Shape shape = shapeOf(value);
  shape[axis] = count;
  return finish(op, operands, shape);
}

Tensor Widener::finish(Operation *op, ArrayRef<Tensor> operands, const Shape &shape) {
  Tensor copy = copyOnto(b, op, operands, {shape})[0];
  if (Operation *made = copy.value().getDefiningOp(); made && !isSource(made))
    keepApart(made);
  // A flat list of scales cannot be stored transposed. Flattening it again makes that copy, which
  // is small, so that the widening reads whole vectors.
  auto reshape = isa<TransposeOp>(op) ? op->getOperand(0).getDefiningOp<ReshapeOp>() : nullptr;
  return reshape && isSource(reshape.getInput().getDefiningOp())
             ? copy.reshape(product(shape)).reshape(shape)
             : copy;
}

} // namespace gradc::plan
