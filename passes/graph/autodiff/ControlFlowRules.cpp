// The gradient of a branch is a branch, and that of a loop is a loop that runs the other way. Their
// regions first compute again whatever forward values were not saved.
#include "passes/graph/autodiff/Pullback.h"

#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace gradc::graph {
namespace {

/// The values that an op's regions use from outside, and that want a gradient.
SmallVector<Value> activeCaptures(Operation *op, const Pullback &p) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  return llvm::filter_to_vector(captured, [&](Value value) { return p.wants(value); });
}

/// Pulls the gradients of a region's yielded values back to its arguments and captures.
Pullback pullBackRegion(Region &region, const Pullback &outer, ArrayRef<Tensor> ofYielded,
                        const IRMapping &saved = {}) {
  Block &block = region.front();
  IRMapping &standIns = outer.forward.standIns;
  auto useSaved = [&](ValueRange values) {
    for (Value value : values)
      if (saved.contains(value))
        standIns.map(value, saved.lookup(value));
  };
  useSaved(block.getArguments());
  for (Operation &op : block.without_terminator()) {
    outer.builder.clone(op, standIns)->walk([](CheckOp passed) { passed.erase(); });
    useSaved(op.getResults());
  }
  Pullback inner(outer.builder, outer.forward);
  for (auto [value, gradient] : llvm::zip(block.back().getOperands(), ofYielded))
    if (gradient)
      inner.give(value, [&] { return gradient; });
  if (failed(inner.sweep(block.without_terminator())))
    throw Error("the gradient of this node's body could not be built");
  return inner;
}

class LoopGradient {
public:
  LoopGradient(LoopOp op, Pullback &p)
      : op(op), p(p), carriedCount(op.getCarried().size()), captures(activeCaptures(op, p)) {
    for (BlockArgument argument : op.getRegion().getArguments())
      if (p.wants(argument))
        (argument.getArgNumber() < carriedCount ? carried : scanned).push_back(argument);
  }

  void build() {
    Tensors initial;
    for (BlockArgument argument : carried)
      initial.push_back(p.gradientOrZeros(op.getResult(argument.getArgNumber())));
    for (Value capture : captures)
      initial.push_back(p(capture).filled(0));

    Tensors stacks;
    for (Value operand : op.getScanned())
      stacks.push_back(p.saved(operand));
    for (Value result : op.getResults().drop_front(carriedCount)) {
      stacks.push_back(p.saved(result));
      if (Tensor gradient = p.gradient(result))
        stacks.push_back(gradient);
    }

    Tensors results = p.builder.loop(
        op.getTripCount().front(), initial, stacks,
        [&](ArrayRef<Tensor> sums, ArrayRef<Tensor> slices) { return iteration(sums, slices); },
        !op.getReverse());
    const Tensor *next = results.begin();
    auto give = [&](Value value) {
      Tensor gradient = *next++;
      p.give(value, [&] { return gradient; });
    };
    auto giveOperand = [&](BlockArgument argument) {
      give(op.getOperand(argument.getArgNumber()));
    };
    llvm::for_each(carried, giveOperand);
    llvm::for_each(captures, give);
    llvm::for_each(scanned, giveOperand);
  }

private:
  /// Takes and returns values in the order that build() lists them.
  Tensors iteration(ArrayRef<Tensor> sums, ArrayRef<Tensor> slices) {
    Block &body = op.getRegion().front();
    Tensors ofYielded(op.getNumResults());
    for (BlockArgument argument : carried)
      ofYielded[argument.getArgNumber()] = sums.consume_front();
    IRMapping saved;
    for (Value argument : body.getArguments().drop_front(carriedCount))
      saved.map(argument, slices.consume_front().value());
    for (OpResult result : op.getResults().drop_front(carriedCount)) {
      Value yielded = body.back().getOperand(result.getResultNumber());
      Value slice = slices.consume_front();
      if (!saved.contains(yielded))
        saved.map(yielded, slice);
      if (p.gradient(result))
        ofYielded[result.getResultNumber()] = slices.consume_front();
    }

    Pullback inner = pullBackRegion(op.getRegion(), p, ofYielded, saved);
    Tensors results;
    for (Value argument : carried)
      results.push_back(inner.gradientOrZeros(argument));
    for (auto [capture, sum] : llvm::zip_equal(captures, sums))
      results.push_back(sum + inner.gradientOrZeros(capture));
    for (Value argument : scanned)
      results.push_back(inner.gradientOrZeros(argument));
    return results;
  }

  LoopOp op;
  Pullback &p;
  size_t carriedCount;
  /// What gets a gradient.
  SmallVector<Value> captures;
  SmallVector<BlockArgument> carried, scanned;
};

/// Simplification drops again each stack that the backward pass leaves unused.
void addStacks(LoopOp loop) {
  Block &body = loop.getRegion().front();
  size_t carried = loop.getCarried().size();
  SetVector<Value> saved(llvm::from_range, body.getArguments().take_front(carried));
  // An extent that differs between iterations cannot be stacked.
  bool binds = !body.getOps<BindOp>().empty();
  for (Operation &op : body)
    if (isa<ContractOp, ConvOp>(op) &&
        !(binds && llvm::any_of(shapeOf(op.getResult(0)), std::mem_fn(&Dim::isComputed))))
      saved.insert(op.getResult(0));
  for (Value stacked : body.back().getOperands().drop_front(carried))
    saved.remove(stacked);

  SmallVector<Type> types(loop.getResultTypes());
  for (Value value : saved) {
    Shape shape = shapeOf(value);
    shape.insert(shape.begin(), loop.getTripCount().front());
    types.push_back(tensorType(shape, elementOf(value)));
  }
  cast<YieldOp>(body.back()).getValuesMutable().append(saved.getArrayRef());
  OpBuilder b(loop);
  auto longer = LoopOp::create(b, loop.getLoc(), types, loop.getTripCount(), loop.getCarried(),
                               loop.getScanned(), loop.getReverse());
  longer.getRegion().takeBody(loop.getRegion());
  loop.replaceAllUsesWith(longer.getResults().take_front(loop.getNumResults()));
  loop.erase();
}

struct ControlFlowRules {
  static void pullBack(IfOp op, Pullback &p) {
    SmallVector<Value> captures = activeCaptures(op, p);
    Tensors ofResults =
        llvm::map_to_vector(op.getResults(), [&](Value result) { return p.gradient(result); });
    auto through = [&](Region &region) {
      Pullback inner = pullBackRegion(region, p, ofResults);
      return llvm::map_to_vector(captures,
                                 [&](Value value) { return inner.gradientOrZeros(value); });
    };
    Tensors gradients = p.builder.branch(
        p(op.getCondition()), [&] { return through(op.getThenRegion()); },
        [&] { return through(op.getElseRegion()); });
    for (auto [capture, gradient] : llvm::zip_equal(captures, gradients))
      p.give(capture, [&] { return gradient; });
  }

  static void pullBack(LoopOp op, Pullback &p) { LoopGradient(op, p).build(); }
};

} // namespace

LogicalResult stackSavedValues(EntryOp entry) {
  WalkResult result = entry.walk(
      [](LoopOp loop) -> WalkResult { return reportErrors(loop, [&] { addStacks(loop); }); });
  return failure(result.wasInterrupted());
}

void attachControlFlowRules(MLIRContext &context) {
  attachRules<ControlFlowRules, IfOp, LoopOp>(context);
}

} // namespace gradc::graph
