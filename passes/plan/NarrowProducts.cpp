#include "dialects/graph/TargetFacts.h"
#include "passes/graph/NarrowActivations.h"
#include "passes/graph/simplify/Simplify.h"
#include "passes/plan/Apart.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/WeightCopies.h"
#include "passes/plan/fusion/StoredOps.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_NARROWPRODUCTS
#include "passes/plan/Passes.h.inc"

namespace {

bool onlyMoves(Operation *op) { return isView(op) || isa_and_nonnull<WindowsOp, PadOp>(op); }

Value sourceOf(Value value) {
  while (onlyMoves(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Value copyInBfloat16(graph::Builder &b, Operation *op, ValueRange operands) {
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(tensorType(shapeOf(op->getResult(0)), b.getBF16Type()));
  return copy->getResult(0);
}

/// Makes one bfloat16 copy of each activation, right where it is computed. All its products then
/// share that copy, so it is the one that is saved.
class Narrower {
public:
  Value narrow(Value value) {
    if (Value known = narrowed.lookup(value))
      return known;
    Operation *op = value.getDefiningOp();
    if (isWidenedBfloat16(value))
      return op->getOperand(0);
    graph::Builder b(value.getLoc(), value.getContext());
    b.setInsertionPointAfterValue(value);
    if (!onlyMoves(op) || leavesRestUnused(op))
      return narrowed[value] = b(value).convert(b.getBF16Type());
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return narrow(v); });
    return narrowed[value] = copyInBfloat16(b, op, operands);
  }

private:
  /// A slice within tiles takes every part in turn.
  static bool leavesRestUnused(Operation *op) {
    return isa<SliceOp>(op) && op->getOperand(0).getParentBlock() == op->getBlock() &&
           !isWidenedBfloat16(sourceOf(op->getOperand(0)));
  }

  DenseMap<Value, Value> narrowed;
};

/// Makes one bfloat16 copy of each weight in a partition. Neighbouring layers get theirs together,
/// so that they can share one launch.
class SharedWeights {
public:
  Value narrow(Value value, Operation *user) {
    while (!isa<graph::EntryOp>(user->getParentOp()))
      user = user->getParentOp();
    for (Operation *op = last; op && op != user; op = op->getNextNode())
      if (isa<CutOp>(op))
        *this = SharedWeights();
    last = user;
    return narrow(value);
  }

private:
  Value narrow(Value value) {
    if (Value known = copies.lookup(value))
      return known;
    Operation *op = value.getDefiningOp();
    graph::Builder b(op->getLoc(), last);
    if (isParameterOrJoined(op)) {
      constexpr int64_t groupElements = int64_t{1} << 25;
      if (!groupStart || grouped > groupElements)
        std::tie(groupStart, grouped) = std::pair(last, 0);
      grouped += maxElements(shapeOf(value));
      b.setInsertionPoint(groupStart);
      return copies[value] = convertedAnew(b, op, b.getBF16Type());
    }
    SmallVector<Value> operands = {narrow(op->getOperand(0))};
    // A view in a region may depend on its indices.
    if (op->getBlock() != last->getBlock())
      b.setInsertionPoint(op);
    if (auto pad = dyn_cast<PadOp>(op))
      operands.push_back(b(pad.getFill()).convert(b.getBF16Type()));
    return copies[value] = copyInBfloat16(b, op, operands);
  }

  DenseMap<Value, Value> copies;
  Operation *last = nullptr, *groupStart = nullptr;
  int64_t grouped = 0;
};

struct NarrowProducts : impl::NarrowProductsBase<NarrowProducts> {
  void runOnOperation() override {
    bool convertsOnRead = targetOf(getOperation()).productsConvertOnRead;
    for (auto entry : getOperation().getOps<graph::EntryOp>()) {
      SmallVector<Operation *> products;
      entry.walk([&](Operation *op) {
        auto product = dyn_cast<ContractOp>(op);
        if (product ? isWorthNarrowing(product) && isTiled(product)
                    : isa<ConvOp>(op) && elementOf(op->getResult(0)).isF32())
          products.push_back(op);
      });
      Narrower narrower;
      SharedWeights weights;
      auto narrow = [&](Value operand, Operation *user) -> Value {
        Operation *source = sourceOf(operand).getDefiningOp();
        if (!isParameterOrJoined(source) || (convertsOnRead && isa<ConcatOp>(source)) ||
            isUnfolded(operand))
          return narrower.narrow(operand);
        return convertsOnRead ? roundedFor(user, operand) : weights.narrow(operand, user);
      };
      SmallVector<std::array<Value, 2>> operands;
      for (Operation *op : products)
        operands.push_back({narrow(op->getOperand(0), op), narrow(op->getOperand(1), op)});
      for (auto [op, own] : llvm::zip(products, operands))
        multiply(op, own);
      removeDeadCode(entry);
    }
  }

  /// The product rounds it on reading, so that no second copy of the model is kept.
  static Value roundedFor(Operation *product, Value weight) {
    graph::Builder b(product->getLoc(), product);
    Value rounded = b(weight).convert(b.getBF16Type());
    keepApart(rounded.getDefiningOp());
    return rounded;
  }

  static bool isUnfolded(Value value) {
    for (Operation *op = value.getDefiningOp(); onlyMoves(op);
         op = op->getOperand(0).getDefiningOp())
      if (isa<WindowsOp>(op))
        return true;
    return false;
  }

  static void multiply(Operation *op, ArrayRef<Value> narrow) {
    graph::Builder b(op->getLoc(), op);
    // The three tensors of a library's convolution have one type.
    if (isa<ConvOp>(op)) {
      op->setOperands(narrow);
      Value result = op->getResult(0);
      result.setType(tensorType(shapeOf(result), b.getBF16Type()));
      b.setInsertionPointAfter(op);
      Value wide = b(result).convert(b.getF32Type());
      return result.replaceAllUsesExcept(wide, wide.getDefiningOp());
    }
    for (auto [side, operand] : llvm::enumerate(narrow))
      op->setOperand(side, b(operand).convert(b.getF32Type()));
  }
};

} // namespace
} // namespace gradc::plan
