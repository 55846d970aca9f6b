// Marks from the effects backward, so a carried value that feeds only itself is dead too.
#include "passes/graph/simplify/Simplify.h"

#include "dialects/graph/ComputedExtents.h"

#include <llvm/ADT/BitVector.h>

using namespace mlir;

namespace gradc::graph {
namespace {

class Liveness {
public:
  explicit Liveness(EntryOp entry) {
    entry.walk([&](BindOp op) { bindings[{op->getBlock(), op.symbol().name}] = op; });
    entry.walk([&](Operation *op) {
      if (isa<WriteOp, WriteRowsOp, CheckOp, CutOp>(op))
        keep(op);
    });
    while (!pending.empty())
      keep(pending.pop_back_val());
  }

  void sweep(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (isa<YieldOp>(op))
        continue;
      if (!ops.contains(&op))
        op.erase();
      else if (op.getNumRegions() > 0)
        prune(&op);
    }
  }

private:
  void keep(Operation *op) {
    for (; !isa<EntryOp>(op) && ops.insert(op).second; op = op->getParentOp()) {
      if (!isa<LoopOp>(op))
        llvm::append_range(pending, op->getOperands());
      keepBindings(op);
      if (isa<TilesOp>(op))
        keepBindings(&op->getRegion(0).front().back());
    }
  }

  void keepBindings(Operation *user) {
    if (bindings.empty())
      return;
    forEachComputed(user, [&](const DimAtom &symbol) {
      for (Operation *inner = user; !isa<EntryOp>(inner); inner = inner->getParentOp())
        if (Operation *binding = bindings.lookup({inner->getBlock(), symbol.name}))
          return keep(binding);
    });
  }

  void keep(Value value) {
    if (!values.insert(value).second)
      return;
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      auto loop = cast<LoopOp>(argument.getOwner()->getParentOp());
      pending.push_back(loop.getOperand(argument.getArgNumber()));
      if (argument.getArgNumber() < loop.getCarried().size())
        pending.push_back(loop.getResult(argument.getArgNumber()));
      return;
    }
    Operation *op = value.getDefiningOp();
    unsigned index = cast<OpResult>(value).getResultNumber();
    keep(op);
    for (Region &region : op->getRegions())
      pending.push_back(region.front().back().getOperand(index));
    if (auto loop = dyn_cast<LoopOp>(op); loop && index < loop.getCarried().size())
      pending.push_back(loop.getRegion().getArgument(index));
  }

  llvm::BitVector deadAmong(ValueRange candidates) const {
    llvm::BitVector dead;
    for (Value value : candidates)
      dead.push_back(!values.contains(value));
    return dead;
  }

  void prune(Operation *op) {
    llvm::BitVector dead = deadAmong(op->getResults());
    for (Region &region : op->getRegions()) {
      region.front().back().eraseOperands(dead);
      sweep(region.front());
    }
    if (auto loop = dyn_cast<LoopOp>(op)) {
      Block &body = loop.getRegion().front();
      SmallVector<Value> carried;
      SmallVector<Value> scanned;
      for (auto [i, operand] : llvm::enumerate(op->getOperands()))
        if (values.contains(body.getArgument(i)))
          (i < loop.getCarried().size() ? carried : scanned).push_back(operand);
      body.eraseArguments(deadAmong(body.getArguments()));
      loop.getCarriedMutable().assign(carried);
      loop.getScannedMutable().assign(scanned);
    }
    if (auto tiles = dyn_cast<TilesOp>(op)) {
      SmallVector<Attribute> starts;
      SmallVector<bool> summed;
      for (unsigned i : llvm::seq(op->getNumResults())) {
        if (!dead[i]) {
          starts.push_back(tiles.getStarts()[i]);
          summed.push_back(tiles.getSummed()[i]);
        }
      }
      tiles.setStartsAttr(ArrayAttr::get(op->getContext(), starts));
      tiles.setSummed(summed);
    }
    if (dead.any())
      IRRewriter(op).eraseOpResults(op, dead);
  }

  DenseMap<std::pair<Block *, StringRef>, Operation *> bindings;
  DenseSet<Operation *> ops;
  DenseSet<Value> values;
  SmallVector<Value> pending;
};

} // namespace

void removeDeadCode(EntryOp entry) { Liveness(entry).sweep(*entry.getBody()); }

} // namespace gradc::graph
