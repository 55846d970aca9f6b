#include "passes/graph/simplify/Simplify.h"

#include "passes/graph/Passes.h"

#include <llvm/ADT/ScopedHashTable.h>

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_SIMPLIFY
#include "passes/graph/Passes.h.inc"

namespace {

/// Ops that compute the same. Checks are the same if their conditions are: the first one reports.
struct SameEffect : llvm::DenseMapInfo<Operation *> {
  static unsigned getHashValue(const Operation *key) {
    auto *op = const_cast<Operation *>(key);
    if (auto check = dyn_cast<CheckOp>(op))
      return hash_value(Value(check.getCondition()));
    return OperationEquivalence::computeHash(op, OperationEquivalence::directHashValue,
                                             OperationEquivalence::ignoreHashValue,
                                             OperationEquivalence::IgnoreLocations);
  }

  static bool isEqual(const Operation *lhs, const Operation *rhs) {
    auto *a = const_cast<Operation *>(lhs);
    auto *b = const_cast<Operation *>(rhs);
    auto isMarker = [](Operation *op) { return op == getEmptyKey() || op == getTombstoneKey(); };
    if (a == b || isMarker(a) || isMarker(b))
      return a == b;
    if (isa<CheckOp>(a) && isa<CheckOp>(b))
      return a->getOperand(0) == b->getOperand(0);
    return OperationEquivalence::isEquivalentTo(a, b, OperationEquivalence::IgnoreLocations);
  }
};

bool hasNoEffect(Operation *op) {
  if (auto check = dyn_cast<CheckOp>(op))
    return isAlways(check.getCondition(), 1);
  auto write = dyn_cast<WriteOp>(op);
  auto read = write ? write.getValue().getDefiningOp<ReadOp>() : ReadOp();
  return read && read.getSlot() == write.getSlot() && read.getName() == write.getName();
}

void replace(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

void inlineBranch(IfOp op, Region &taken) {
  Operation *yield = &taken.front().back();
  op->getBlock()->getOperations().splice(op->getIterator(), taken.front().getOperations());
  replace(op, yield->getOperands());
  yield->erase();
}

/// Takes a value straight from outside where both branches yield it, or a loop only hands it on.
void bypass(Operation *op) {
  ValueRange first = op->getRegions().front().front().back().getOperands();
  ValueRange last = op->getRegions().back().front().back().getOperands();
  auto loop = dyn_cast<LoopOp>(op);
  for (auto [i, result] : llvm::enumerate(op->getResults())) {
    if (!loop && first[i] == last[i]) {
      result.replaceAllUsesWith(first[i]);
    } else if (loop && i < loop.getCarried().size() &&
               first[i] == loop.getRegion().getArgument(i)) {
      result.replaceAllUsesWith(loop.getCarried()[i]);
      first[i].replaceAllUsesWith(loop.getCarried()[i]);
    }
  }
}

class ForwardSweep {
public:
  LogicalResult run(Block &block) {
    Known::ScopeTy scope(known);
    // Whatever replaces an op is put where it was, so the sweep goes on after the last settled op.
    for (Operation *settled = nullptr;;) {
      auto next = settled ? std::next(settled->getIterator()) : block.begin();
      if (next == block.end())
        return success();
      FailureOr<bool> stays = visit(&*next);
      if (failed(stays))
        return failure();
      if (*stays)
        settled = &*next;
    }
  }

private:
  FailureOr<bool> visit(Operation *op) {
    if (hasNoEffect(op)) {
      op->erase();
      return false;
    }
    if (op->getNumRegions() > 0)
      return visitRegions(op);
    if (isa<WriteOp, WriteRowsOp, BindOp, CutOp, YieldOp>(op))
      return true;

    Builder b(op->getLoc(), op);
    Tensor simpler;
    if (failed(reportErrors(op, [&] { simpler = applyIdentities(op, b); })))
      return failure();
    if (simpler) {
      replace(op, simpler.value());
      return false;
    }
    if (Operation *earlier = known.lookup(op)) {
      replace(op, earlier->getResults());
      return false;
    }
    known.insert(op, op);
    return true;
  }

  FailureOr<bool> visitRegions(Operation *op) {
    if (auto branch = dyn_cast<IfOp>(op); branch && splatValue(branch.getCondition())) {
      inlineBranch(branch, op->getRegion(isAlways(branch.getCondition(), 1) ? 0 : 1));
      return false;
    }
    for (Region &region : op->getRegions())
      if (failed(run(region.front())))
        return failure();
    if (!isa<TilesOp>(op))
      bypass(op);
    return true;
  }

  using Known = llvm::ScopedHashTable<Operation *, Operation *, SameEffect>;
  Known known;
};

struct Simplify : impl::SimplifyBase<Simplify> {
  void runOnOperation() override {
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      if (failed(ForwardSweep().run(*entry.getBody())))
        return signalPassFailure();
      removeDeadCode(entry);
    }
  }
};

} // namespace
} // namespace gradc::graph
