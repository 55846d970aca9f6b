#include "passes/plan/WeightCopies.h"

using namespace gradc::graph;
using mlir::Operation;
using mlir::Value;

namespace gradc::plan {
namespace {

bool isParameter(Operation *op) {
  auto read = mlir::dyn_cast_or_null<ReadOp>(op);
  return read && read.getSlot() == Slot::Parameter;
}

bool isOrJoins(Operation *op, bool (*isPart)(Operation *)) {
  return isPart(op) ||
         (mlir::isa_and_nonnull<ConcatOp>(op) && llvm::all_of(op->getOperands(), [&](Value part) {
            return isPart(part.getDefiningOp());
          }));
}

} // namespace

bool isParameterOrJoined(Operation *op) { return isOrJoins(op, isParameter); }

bool isWeightCopy(Operation *op) {
  return isOrJoins(op, [](Operation *part) {
    return mlir::isa_and_nonnull<ConvertOp>(part) &&
           isParameter(part->getOperand(0).getDefiningOp());
  });
}

Tensor convertedAnew(Builder &b, Operation *op, mlir::Type element) {
  auto joined = mlir::dyn_cast<ConcatOp>(op);
  if (!joined)
    return b(b.clone(*op)->getResult(0)).convert(element);
  return concat(llvm::map_to_vector(
                    joined.getInputs(),
                    [&](Value part) { return convertedAnew(b, part.getDefiningOp(), element); }),
                static_cast<int64_t>(joined.getAxis()));
}

} // namespace gradc::plan
