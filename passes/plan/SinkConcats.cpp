#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"

using namespace gradc::graph;
using mlir::Operation;
using mlir::Value;

namespace gradc::plan {

#define GEN_PASS_DEF_SINKCONCATS
#include "passes/plan/Passes.h.inc"

namespace {

/// Each part repeats the ops, and becomes a kernel of its own.
constexpr size_t mostParts = 4, mostOps = 8;

/// The ops that are all that uses a concatenation, up to the last whose result is no larger. Only a
/// conversion may follow a view.
llvm::SmallVector<Operation *> chainAfter(ConcatOp op) {
  llvm::SmallVector<Operation *> chain;
  size_t length = 0;
  bool rearranged = false;
  for (Value value = op; value.hasOneUse() && chain.size() < mostOps;) {
    Operation *user = *value.user_begin();
    bool rearranges = isPermutation(user);
    if (user->getBlock() != op->getBlock() ||
        !(rearranges || (rearranged ? mlir::isa<ConvertOp>(user) : isElementwise(user))))
      break;
    rearranged |= rearranges;
    chain.push_back(user);
    value = user->getResult(0);
    if (!rearranges &&
        byteWidth(elementOf(value)) <=
            byteWidth(elementOf(length == 0 ? op->getResult(0) : chain[length - 1]->getResult(0))))
      length = chain.size();
  }
  chain.truncate(length);
  for (Operation *later = op; length != 0 && later != chain.back(); later = later->getNextNode())
    if (mlir::isa<CutOp>(later))
      return {};
  return chain;
}

void sink(ConcatOp op, llvm::ArrayRef<Operation *> chain) {
  Builder b(op.getLoc(), chain.back());
  auto axis = static_cast<int64_t>(op.getAxis());
  Tensors parts = b.wrap(op.getInputs());
  Value whole = op;
  for (Operation *user : chain) {
    Dim start;
    b.setLoc(user->getLoc());
    for (Tensor &part : isView(user) ? llvm::MutableArrayRef<Tensor>() : parts) {
      auto operands = llvm::map_to_vector(user->getOperands(), [&](Value operand) {
        return operand == whole ? part : b(operand).sliceAxis(axis, start, part.extent(axis));
      });
      start += part.extent(axis);
      part = copyOnto(b, user, operands, {part.shape()})[0];
    }
    whole = user->getResult(0);
  }
  Tensor result = concat(parts, axis);
  for (Operation *view : llvm::make_filter_range(chain, isView))
    result = rearrangedAs(view, result);
  whole.replaceAllUsesWith(result);
}

struct SinkConcats : impl::SinkConcatsBase<SinkConcats> {
  void runOnOperation() override {
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      llvm::SmallVector<ConcatOp> concats;
      entry.walk([&](ConcatOp op) { concats.push_back(op); });
      for (ConcatOp op : concats) {
        llvm::SmallVector<Operation *> chain = chainAfter(op);
        if (chain.empty() || op.getNumOperands() > mostParts)
          continue;
        if (mlir::failed(reportErrors(op, [&] { sink(op, chain); })))
          return signalPassFailure();
        for (Operation *old : llvm::reverse(chain))
          old->erase();
        op.erase();
      }
    }
  }
};

} // namespace
} // namespace gradc::plan
