#include "dialects/graph/TargetFacts.h"
#include "dialects/plan/Ops.h"
#include "passes/graph/Formulas.h"
#include "passes/graph/rows/Unpacking.h"
#include "passes/plan/HiddenKeys.h"
#include "passes/plan/Passes.h"

using namespace gradc::graph;
using mlir::Operation;

namespace gradc::plan {

#define GEN_PASS_DEF_STREAMATTENTION
#include "passes/plan/Passes.h.inc"

namespace {

enum Role : uint8_t { Query, Key, Values, Bias, Allowed, Fill, Keep, ResultGradient };

/// One matrix instruction sums this many terms.
constexpr int64_t widthMultiple = 16;

bool canStream(Operation *op, int64_t widest) {
  auto fits = [&](Role role) {
    Dim width = shapeOf(op->getOperand(role)).back();
    return width.upper() > 0 && width.upper() <= widest;
  };
  return !elementOf(op->getOperand(Query)).isF64() && fits(Query) && fits(Values) &&
         maxElements(shapeOf(op->getOperand(Bias))) > 0 &&
         shapeOf(op->getOperand(Key))[2].lower() > 0;
}

/// Zeros fill each row up to a fixed width that the kernels take.
Tensor inWholeTiles(Tensor x, mlir::Type element) {
  Shape shape = x.shape();
  shape.back() = llvm::divideCeilSigned(shape.back().upper(), widthMultiple) * widthMultiple;
  return x.convert(element).padOrCrop(shape, Shape(shape.size()));
}

Tensor blocksOf(Builder &b, Operation *op, Tensors mask) {
  Shape scores = mask.front().shape();
  auto inBlocks = [](const Shape &shape) {
    return Shape{shape[0], shape[1], ceilDiv(shape[2], maskBlock), ceilDiv(shape[3], maskBlock)};
  };
  auto bias = mlir::dyn_cast_or_null<mlir::FloatAttr>(splatValue(op->getOperand(Bias)));
  auto allowed = mlir::dyn_cast_or_null<mlir::IntegerAttr>(splatValue(op->getOperand(Allowed)));
  if (bias && bias.getValue().isZero() && allowed && !allowed.getValue().isZero())
    return b.splat(inBlocks(scores), static_cast<double>(BlockState::Plain), b.getI8Type());
  for (int64_t axis : {0, 1, 2})
    if (scores[axis].lower() > 0 && !maskVariesAlong(op, axis))
      for (Tensor &part : mask)
        part = part.sliceAxis(axis, 0, 1);
  return b
      .make<MaskBlocksOp>(inBlocks(mask.front().shape()), b.getI8Type(), mask[0], mask[1], mask[2])
      .broadcastTo(inBlocks(scores));
}

void stream(Operation *op, mlir::Type element) {
  Builder b(op->getLoc(), op);
  Tensors given = b.wrap(op->getOperands());
  Tensors operands;
  for (Role role : {Query, Key, Values})
    operands.push_back(inWholeTiles(given[role], element));
  Tensors mask = {widened(given[Bias]), given[Allowed], widened(given[Fill])};
  operands.append(mask);
  operands.append({widened(given[Keep]), blocksOf(b, op, mask)});

  auto rowsOf = [&](const Dim &width, mlir::Type type) -> mlir::Type {
    Shape shape = given[Query].shape();
    shape.back() = width;
    return tensorType(shape, type);
  };
  Tensors results = b.finish(AttendOp::create(
      b, mlir::TypeRange{rowsOf(operands[Values].extent(3), element), rowsOf(2, b.getF32Type())},
      valuesOf(operands), op->getAttrs()));
  if (mlir::isa<AttentionGradOp>(op)) {
    operands.append(results);
    operands.push_back(inWholeTiles(given[ResultGradient], element));
    llvm::SmallVector<mlir::Value> values = valuesOf(operands);
    results = b.finish(AttendGradOp::create(
        b, mlir::TypeRange(mlir::ValueRange(values).take_front(4)), values, op->getAttrs()));
  }
  for (auto [old, result] : llvm::zip(op->getResults(), results))
    old.replaceAllUsesWith(result.padOrCrop(shapeOf(old), Shape(4)).convert(elementOf(old)));
}

struct StreamAttention : impl::StreamAttentionBase<StreamAttention> {
  using Base::Base;

  void runOnOperation() override {
    TargetFacts target = targetOf(getOperation());
    if (mlir::failed(reportErrors(getOperation(), [&] { unpackAttention(getOperation()); })))
      return signalPassFailure();
    getOperation().walk([&](Operation *op) {
      if (!mlir::isa<AttentionOp, AttentionGradOp>(op) || !canStream(op, target.widestHead))
        return;
      mlir::Builder types(&getContext());
      mlir::Type element = elementOf(op->getOperand(Query));
      // The slopes of the scores would fall below the range of float16.
      bool inBfloat16 =
          target.attendsInBfloat16 && (element.isBF16() || (narrow && element.isF32()));
      if (mlir::failed(reportErrors(
              op, [&] { stream(op, inBfloat16 ? types.getBF16Type() : types.getF32Type()); })))
        return signalPassFailure();
      op->erase();
    });
  }
};

} // namespace
} // namespace gradc::plan
