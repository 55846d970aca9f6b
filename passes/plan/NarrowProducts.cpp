#include "passes/graph/NarrowActivations.h"
#include "passes/graph/simplify/Simplify.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/fusion/StoredOps.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_NARROWPRODUCTS
#include "passes/plan/Passes.h.inc"

namespace {

bool onlyMoves(Operation *op) { return op && (isView(op) || isa<WindowsOp, PadOp>(op)); }

Operation *sourceOf(Value value) {
  Operation *op = value.getDefiningOp();
  while (onlyMoves(op))
    op = op->getOperand(0).getDefiningOp();
  return op;
}

bool isWidening(Operation *op) {
  return isa_and_nonnull<ConvertOp>(op) && elementOf(op->getOperand(0)).isBF16();
}

bool isParameter(Value value) {
  auto read = dyn_cast_or_null<ReadOp>(sourceOf(value));
  return read && read.getSlot() == Slot::Parameter;
}

/// Makes one bfloat16 copy of each activation, right where it is computed. All its products then
/// share that copy, so it is the one that is saved.
class Narrower {
public:
  Value narrow(Value value) {
    if (Value known = narrowed.lookup(value))
      return known;
    Operation *op = value.getDefiningOp();
    if (isWidening(op))
      return op->getOperand(0);
    graph::Builder b(value.getLoc(), value.getContext());
    b.setInsertionPointAfterValue(value);
    if (!onlyMoves(op) || leavesRestUnused(op))
      return narrowed[value] = b(value).convert(b.getBF16Type());
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return narrow(v); });
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(tensorType(shapeOf(value), b.getBF16Type()));
    return narrowed[value] = copy->getResult(0);
  }

private:
  /// A slice within tiles takes every part in turn.
  static bool leavesRestUnused(Operation *op) {
    return isa<SliceOp>(op) && op->getOperand(0).getParentBlock() == op->getBlock() &&
           !isWidening(sourceOf(op->getOperand(0)));
  }

  DenseMap<Value, Value> narrowed;
};

struct NarrowProducts : impl::NarrowProductsBase<NarrowProducts> {
  using Base::Base;

  void runOnOperation() override {
    for (auto entry : getOperation().getOps<graph::EntryOp>()) {
      SmallVector<ContractOp> products;
      entry.walk([&](ContractOp op) {
        if (isWorthNarrowing(op) && isTiled(op))
          products.push_back(op);
      });
      Narrower narrower;
      SmallVector<std::array<Value, 2>> operands;
      for (ContractOp op : products)
        operands.push_back({narrowOperand(op, 0, narrower), narrowOperand(op, 1, narrower)});
      for (auto [op, narrow] : llvm::zip(products, operands))
        multiply(op, narrow);
      removeDeadCode(entry);
    }
  }

  /// A weight is rounded anew for each product, so that no second copy of the model is kept.
  static Value narrowOperand(ContractOp op, unsigned side, Narrower &narrower) {
    Value operand = op->getOperand(side);
    if (!isParameter(operand) || isUnfolded(operand))
      return narrower.narrow(operand);
    graph::Builder b(op.getLoc(), op);
    return b(operand).convert(b.getBF16Type());
  }

  static bool isUnfolded(Value value) {
    for (Operation *op = value.getDefiningOp(); onlyMoves(op);
         op = op->getOperand(0).getDefiningOp())
      if (isa<WindowsOp>(op))
        return true;
    return false;
  }

  void multiply(ContractOp op, ArrayRef<Value> narrow) const {
    graph::Builder b(op.getLoc(), op);
    if (!device) {
      for (auto [side, operand] : llvm::enumerate(narrow))
        op->setOperand(side, b(operand).convert(b.getF32Type()));
      return;
    }
    // The operands and the result of a library's product have one type.
    op->setOperands(narrow);
    Value result = op.getResult();
    result.setType(tensorType(shapeOf(op), b.getBF16Type()));
    b.setInsertionPointAfter(op);
    Value wide = b(result).convert(b.getF32Type());
    result.replaceAllUsesExcept(wide, wide.getDefiningOp());
  }
};

} // namespace
} // namespace gradc::plan
