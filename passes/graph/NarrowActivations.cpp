#include "passes/graph/NarrowActivations.h"

#include "dialects/graph/OpKinds.h"
#include "dialects/graph/TargetFacts.h"
#include "passes/graph/Formulas.h"
#include "passes/graph/Passes.h"

#include <llvm/ADT/SetVector.h>
#include <mlir/IR/Iterators.h>

using namespace mlir;

namespace gradc::graph {

#define GEN_PASS_DEF_NARROWACTIVATIONS
#include "passes/graph/Passes.h.inc"

namespace {

bool isGenerated(ReadOp read) {
  return read.getSlot() == Slot::Parameter &&
         llvm::any_of(declarationsOf(read->getParentOfType<ModuleOp>(), Slot::Parameter),
                      [&](DeclareOp parameter) {
                        return parameter.getNameAttr() == read.getNameAttr() &&
                               parameter.getGenerated() && !parameter.getDifferentiable();
                      });
}

/// Whether it comes from no input and no weight, as the basis of a Fourier transform does.
bool isComputedTable(Value value) {
  constexpr size_t mostOps = 256;
  llvm::SetVector<Operation *> ops;
  ops.insert(value.getDefiningOp());
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!ops[i] || ops[i]->getNumRegions() > 0 || i == mostOps)
      return false;
    if (auto read = dyn_cast<ReadOp>(ops[i]); read && !isGenerated(read))
      return false;
    for (Value operand : ops[i]->getOperands())
      ops.insert(operand.getDefiningOp());
  }
  return true;
}

bool isLayer(Operation *op) {
  if (auto product = dyn_cast<ContractOp>(op))
    return isWorthNarrowing(product);
  return isa<ConvOp, AttentionOp, LinearCrossEntropyOp>(op);
}

/// The values that come from parameters and constants alone.
DenseSet<Value> independentOfInputs(Operation *root) {
  DenseSet<Value> found;
  root->walk([&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    if (read ? read.getSlot() == Slot::Parameter
             : op->getNumRegions() == 0 &&
                   llvm::all_of(op->getOperands(), [&](Value v) { return found.contains(v); }))
      found.insert_range(op->getResults());
  });
  return found;
}

/// A mask is no bias: the lowest float32 would round to an infinity, and softmax would make NaN.
bool addsBias(Operation *op, const DenseSet<Value> &fixed) {
  auto isBias = [&](Value term) {
    auto spread = term.getDefiningOp<BroadcastOp>();
    return spread && fixed.contains(term) &&
           llvm::count_if(shapeOf(spread.getInput()), [](const Dim &d) { return d != 1; }) <= 1;
  };
  auto binary = dyn_cast<BinaryOp>(op);
  return binary && binary.getKind() == BinaryKind::Add && llvm::any_of(op->getOperands(), isBias);
}

/// A layer's result once it has its bias.
Value finishedResult(Operation *layer, const DenseSet<Value> &fixed) {
  Value value = layer->getResult(0);
  while (value.hasOneUse()) {
    Operation *user = *value.user_begin();
    if (user->getBlock() != layer->getBlock() || !(isPermutation(user) || addsBias(user, fixed)))
      break;
    value = user->getResult(0);
  }
  return value;
}

/// Whether its result is one of its operand's elements or zero, so that rounding may come first.
bool onlyPicks(Operation *op) {
  if (auto activation = dyn_cast<ActivationOp>(op))
    return activation.getKind() == Activation::Relu && !isNormalized(activation.getInput());
  auto pool = dyn_cast<WindowReduceOp>(op);
  return pool && pool.getKind() == Combiner::Max;
}

/// Rounds an operand of a layer for that use alone, so that each layer's gradient is rounded as it
/// is made. A ReLU or a pool saves its result, and runs in bfloat16 so as to save it only once.
void narrowInput(OpOperand *use) {
  while (use->get().hasOneUse() && isPermutation(use->get().getDefiningOp()))
    use = &use->get().getDefiningOp()->getOpOperand(0);
  Value input = use->get();
  Operation *source = input.getDefiningOp();
  Builder b(use->getOwner()->getLoc(), use->getOwner());
  if (!source || !onlyPicks(source))
    return use->set(b(input).convert(b.getBF16Type()).convert(b.getF32Type()));
  b.setInsertionPoint(source);
  source->setOperand(0, b(source->getOperand(0)).convert(b.getBF16Type()));
  input.setType(tensorType(shapeOf(input), b.getBF16Type()));
  b.setInsertionPointAfter(source);
  Value wide = b(input).convert(b.getF32Type());
  input.replaceAllUsesExcept(wide, wide.getDefiningOp());
}

struct NarrowActivations : impl::NarrowActivationsBase<NarrowActivations> {
  void runOnOperation() override {
    bool roundsInputs = !targetOf(getOperation()).productsConvertOnRead;
    DenseSet<Value> fixed = independentOfInputs(getOperation());
    DenseSet<Value> feedLayers;
    llvm::SetVector<Value> results;
    SmallVector<OpOperand *> layerInputs;
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      bool feeds = llvm::any_of(op->getResults(), [&](Value v) { return feedLayers.contains(v); });
      bool layer = isLayer(op);
      if (feeds || layer)
        feedLayers.insert_range(op->getOperands());
      if (feeds && layer && elementOf(op->getResult(0)).isF32())
        results.insert(finishedResult(op, fixed));
      if (layer && roundsInputs)
        for (OpOperand &use : op->getOpOperands().take_front(isa<AttentionOp>(op) ? 3 : 2))
          if (elementOf(use.get()).isF32() && !fixed.contains(use.get()))
            layerInputs.push_back(&use);
    });
    for (Value result : results) {
      Builder b(result.getLoc(), &getContext());
      b.setInsertionPointAfterValue(result);
      Tensor narrow = b(result).convert(b.getBF16Type());
      result.replaceAllUsesExcept(narrow.convert(b.getF32Type()), narrow.value().getDefiningOp());
    }
    llvm::for_each(layerInputs, narrowInput);
  }
};

} // namespace

bool isWorthNarrowing(ContractOp product) {
  // A few terms gain nothing, and may be positions or coordinates, which need all their bits.
  // An adapter's are neither, and with no epilogue its result is a good part of what a step moves.
  bool mayBeAdapter = !targetOf(product).productsHaveEpilogues &&
                      llvm::any_of(product->getOperands(), [](Value operand) {
                        return isParameterRead(operand.getDefiningOp());
                      });
  int64_t fewestTerms = mayBeAdapter ? 8 : 16;
  Shape summed;
  for (auto [loop, extent] : llvm::zip(product.getLhsLoops(), shapeOf(product.getLhs())))
    if (loop >= rankOf(product))
      summed.push_back(extent);
  return elementOf(product).isF32() && maxElements(summed) >= fewestTerms &&
         llvm::none_of(product->getOperands(), isComputedTable);
}

} // namespace gradc::graph
