#include "compiler/import/edits/Uniform.h"

#include "compiler/import/roles/Values.h"

#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// `budget` bounds the search, since tensors may share operands.
bool repeats(Facts &facts, Tensor x, int64_t axis, int64_t times, int &budget) {
  Shape shape = x.shape();
  Operation *op = x.value().getDefiningOp();
  if (--budget < 0 || !op)
    return false;
  if (facts.isConstant(x)) {
    shape[axis] = floorDiv(shape[axis], times);
    shape.insert(shape.begin() + axis, times);
    Tensor pieces = x.reshape(shape);
    return provablyEqual(facts, pieces, pieces.sliceAxis(axis, 0, 1));
  }
  auto along = [&](int64_t own) {
    return [&, own](Value operand) {
      return repeats(facts, x.builder()(operand), own, times, budget);
    };
  };
  return TypeSwitch<Operation *, bool>(op)
      .Case<UnaryOp, BinaryOp, CompareOp, SelectOp, ConvertOp, ActivationOp>(
          [&](auto) { return llvm::all_of(op->getOperands(), along(axis)); })
      .Case([&](BroadcastOp spread) {
        AxesRef axes = spread.getAxes();
        return !llvm::is_contained(axes, axis) ||
               along(llvm::find(axes, axis) - axes.begin())(spread.getInput());
      })
      .Case([&](TransposeOp view) { return along(view.getPermutation()[axis])(view.getInput()); })
      .Case([&](ReshapeOp view) {
        Shape from = shapeOf(view.getInput());
        return llvm::any_of(allAxes(std::ssize(from)), [&](int64_t own) {
          return product(ShapeRef(from).take_front(own)) ==
                     product(ShapeRef(shape).take_front(axis)) &&
                 exactDiv(from[own], times) && along(own)(view.getInput());
        });
      })
      .Case([&](GatherOp gather) {
        return !llvm::is_contained(gather.getAxes(), axis) &&
               llvm::all_of(gather.getIndices(), along(axis));
      })
      .Case([&](EmbeddingOp rows) { return axis == 0 && along(0)(rows.getIndices()); })
      .Default(false);
}

} // namespace

bool provablyEqual(Facts &facts, Tensor a, Tensor b) {
  Tensor same = equal(a, b);
  DenseElementsAttr all = facts.constant(same.reduce(Combiner::Min, allAxes(same.rank())));
  return all && all.getSplatValue<bool>();
}

bool repeatsAlong(Trial &trial, ValueId id, int64_t axis, int64_t times) {
  if (times == 1)
    return true;
  if (const ValueRecord &value = trial.translator.model.values[id]; value.isStored()) {
    StoredTensor pieces = value.data;
    pieces.shape[axis] /= times;
    pieces.shape.insert(pieces.shape.begin() + axis, times);
    return onlySlice(pieces, axis).has_value();
  }
  int budget = 256;
  return repeats(trial.translator.facts, trial[id], axis, times, budget);
}

} // namespace gradc::importer
