#include "passes/graph/recompose/Matching.h"

#include <cmath>

using namespace mlir;

namespace gradc::graph {

std::optional<double> constantOf(Value tensor) {
  auto value = dyn_cast_or_null<FloatAttr>(splatValue(tensor));
  return value ? std::optional(value.getValueAsDouble()) : std::nullopt;
}

BinaryOp producer(Value value, BinaryKind kind) {
  auto op = value.getDefiningOp<BinaryOp>();
  return op && op.getKind() == kind ? op : BinaryOp();
}

std::optional<Scaled> asScaled(Value value) {
  Scaled scaled{{}, NAN};
  if (BinaryOp quotient = producer(value, BinaryKind::Div)) {
    scaled = {quotient.getLhs(), 1 / constantOf(quotient.getRhs()).value_or(NAN)};
  } else if (BinaryOp product = producer(value, BinaryKind::Mul)) {
    unsigned constant = constantOf(product.getRhs()) ? 1 : 0;
    scaled = {product->getOperand(1 - constant),
              constantOf(product->getOperand(constant)).value_or(NAN)};
  }
  // The inverse of a tiny divisor may not fit the type that it will be applied in.
  bool fits = std::abs(scaled.factor) <= std::numeric_limits<float>::max();
  return fits ? std::optional(scaled) : std::nullopt;
}

SmallVector<Value> differentiableReads(ModuleOp module) {
  DenseSet<std::pair<Slot, StringAttr>> wanted;
  for (DeclareOp declaration : module.getOps<DeclareOp>())
    if (declaration.getDifferentiable())
      wanted.insert({declaration.getSlot(), declaration.getNameAttr()});
  SmallVector<Value> reads;
  module.walk([&](ReadOp read) {
    if (wanted.contains({read.getSlot(), read.getNameAttr()}))
      reads.push_back(read);
  });
  return reads;
}

LogicalResult visitOps(Operation *root, function_ref<void(Operation *)> visit) {
  WalkResult result =
      root->walk([&](Operation *op) -> WalkResult { return reportErrors(op, [&] { visit(op); }); });
  return failure(result.wasInterrupted());
}

} // namespace gradc::graph
