#include "passes/plan/WeightCopies.h"

#include "dialects/graph/OpKinds.h"
#include "passes/plan/Apart.h"

using namespace gradc::graph;
using mlir::Operation;
using mlir::Value;

namespace gradc::plan {
namespace {

bool isOrJoins(Operation *op, bool (*isPart)(Operation *)) {
  return isPart(op) ||
         (mlir::isa_and_nonnull<ConcatOp>(op) && llvm::all_of(op->getOperands(), [&](Value part) {
            return isPart(part.getDefiningOp());
          }));
}

} // namespace

bool isParameterOrJoined(Operation *op) { return isOrJoins(op, isParameterRead); }

bool isWeightCopy(Operation *op) {
  return isOrJoins(op, [](Operation *part) {
    return mlir::isa_and_nonnull<ConvertOp>(part) &&
           isParameterRead(part->getOperand(0).getDefiningOp());
  });
}

Tensor convertedAnew(Builder &b, Operation *op, mlir::Type element) {
  auto joined = mlir::dyn_cast<ConcatOp>(op);
  if (!joined) {
    Tensor copy = b(b.clone(*op)->getResult(0)).convert(element);
    keepApart(copy.value().getDefiningOp());
    return copy;
  }
  return concat(llvm::map_to_vector(
                    joined.getInputs(),
                    [&](Value part) { return convertedAnew(b, part.getDefiningOp(), element); }),
                static_cast<int64_t>(joined.getAxis()));
}

} // namespace gradc::plan
