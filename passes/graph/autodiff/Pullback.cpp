#include "passes/graph/autodiff/Pullback.h"

#include "dialects/graph/OpKinds.h"

using namespace mlir;

#include "passes/graph/autodiff/Differentiable.cpp.inc"

namespace gradc::graph {
namespace {

/// The values that an operand flows into.
SmallVector<Value, 3> successorsOf(OpOperand &use) {
  Operation *user = use.getOwner();
  unsigned index = use.getOperandNumber();
  if (isa<StopGradientOp>(user))
    return {};
  bool yielded = isa<YieldOp>(user);
  auto loop = dyn_cast<LoopOp>(yielded ? user->getParentOp() : user);
  if (loop && index < loop.getCarried().size())
    return {loop.getRegion().getArgument(index), loop.getResult(index)};
  if (yielded)
    return {user->getParentOp()->getResult(index)};
  if (loop)
    return {loop.getRegion().getArgument(index)};
  return user->getResults();
}

bool isWeight(Value value) {
  Operation *op = value.getDefiningOp();
  while (isView(op) || isa_and_nonnull<ConvertOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return isParameterRead(op);
}

} // namespace

Type gradientType(Type element) {
  return element.isF16() ? Float32Type::get(element.getContext()) : element;
}

void markActive(ForwardPass &forward, ValueRange sources) {
  SmallVector<Value> pending(sources);
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    if (isa<FloatType>(elementOf(value)) && forward.active.insert(value).second)
      for (OpOperand &use : value.getUses())
        pending.append(successorsOf(use));
  }
}

LogicalResult Pullback::sweep(llvm::iterator_range<Block::iterator> ops) {
  Location outer = builder.getLoc();
  // Listed first, because the backward pass may grow at the end of the same block.
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(ops)))) {
    if (isa<ReadOp>(op) ||
        llvm::none_of(op->getResults(), [&](Value result) { return gradients.contains(result); }))
      continue;
    auto rule = dyn_cast<Differentiable>(op);
    if (!rule)
      return op->emitOpError("has no gradient rule");
    builder.setLoc(op->getLoc());
    // The interface's dispatch is compiled here, with exceptions, so an error may pass through it.
    if (failed(reportErrors(op, [&] { rule.pullBack(*this); })))
      return failure();
  }
  builder.setLoc(outer);
  return success();
}

Tensor Pullback::gradient(Value value) const { return builder(gradients.lookup(value)); }

Tensor Pullback::gradientOrZeros(Value value) const {
  Tensor sum = gradient(value);
  return sum ? sum : builder.splat(shapeOf(value), 0, gradientType(elementOf(value)));
}

void Pullback::give(Value value, Contribution contribution) {
  if (!wants(value))
    return;
  Tensor part = contribution().convert(gradientType(elementOf(value)));
  Tensor earlier = gradient(value);
  gradients[value] = earlier ? earlier + part : part;
}

void Pullback::give(Value lhs, Contribution toLhs, Value rhs, Contribution toRhs) {
  if (isWeight(lhs)) {
    std::swap(lhs, rhs);
    std::swap(toLhs, toRhs);
  }
  give(lhs, toLhs);
  give(rhs, toRhs);
}

} // namespace gradc::graph
