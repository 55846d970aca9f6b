#include "passes/graph/NarrowActivations.h"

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
    if (user->getBlock() != layer->getBlock() ||
        !(isa<ReshapeOp, TransposeOp>(user) || addsBias(user, fixed)))
      break;
    value = user->getResult(0);
  }
  return value;
}

struct NarrowActivations : impl::NarrowActivationsBase<NarrowActivations> {
  void runOnOperation() override {
    DenseSet<Value> fixed = independentOfInputs(getOperation());
    DenseSet<Value> feedLayers;
    llvm::SetVector<Value> results;
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      bool feeds = llvm::any_of(op->getResults(), [&](Value v) { return feedLayers.contains(v); });
      bool layer = isLayer(op);
      if (feeds || layer)
        feedLayers.insert_range(op->getOperands());
      if (feeds && layer && elementOf(op->getResult(0)).isF32())
        results.insert(finishedResult(op, fixed));
    });
    for (Value result : results) {
      Builder b(result.getLoc(), &getContext());
      b.setInsertionPointAfterValue(result);
      Tensor narrow = b(result).convert(b.getBF16Type());
      result.replaceAllUsesExcept(narrow.convert(b.getF32Type()), narrow.value().getDefiningOp());
    }
  }
};

} // namespace

bool isWorthNarrowing(ContractOp product) {
  // A few terms gain nothing, and may be positions or coordinates, which need all their bits.
  constexpr int64_t fewestTerms = 16;
  Shape summed;
  for (auto [loop, extent] : llvm::zip(product.getLhsLoops(), shapeOf(product.getLhs())))
    if (loop >= rankOf(product))
      summed.push_back(extent);
  return elementOf(product).isF32() && maxElements(summed) >= fewestTerms &&
         llvm::none_of(product->getOperands(), isComputedTable);
}

} // namespace gradc::graph
