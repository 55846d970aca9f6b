#include "passes/plan/Parts.h"

#include <llvm/ADT/MapVector.h>

using namespace gradc::graph;
using mlir::Operation;
using mlir::Value;

namespace gradc::plan {
namespace {

/// All that depends on one value.
struct Consumers {
  /// For each value, the axis that stands for the first one's axis 0.
  llvm::MapVector<Value, int64_t> axes;
  llvm::SmallVector<WriteOp> writes;
};

/// Nothing if any of them needs more than its own part, or could not wait for the entry's end.
std::optional<Consumers> consumersOf(Value whole) {
  for (Operation *later = whole.getDefiningOp(); later; later = later->getNextNode())
    if (mlir::isa<CutOp>(later))
      return std::nullopt;
  Consumers found;
  found.axes[whole] = 0;
  for (size_t i = 0; i < found.axes.size(); ++i) {
    auto [value, axis] = found.axes.begin()[i];
    for (Operation *user : value.getUsers()) {
      if (auto write = mlir::dyn_cast<WriteOp>(user)) {
        found.writes.push_back(write);
        continue;
      }
      auto transpose = mlir::dyn_cast<TransposeOp>(user);
      int64_t next = transpose ? inversePermutation(transpose.getPermutation())[axis] : axis;
      if (!(transpose || isElementwise(user)) || user->getBlock() != whole.getParentBlock() ||
          found.axes.try_emplace(user->getResult(0), next).first->second != next)
        return std::nullopt;
    }
  }
  return found;
}

/// One part of each consumer, built on demand.
struct ConsumerParts {
  Tensor of(Value value, int64_t axis) {
    if (!consumers.axes.contains(value))
      return b(value).sliceAxis(axis, first, count);
    if (Tensor part = known.lookup(value))
      return part;
    Operation *op = value.getDefiningOp();
    Tensors operands;
    for (Value operand : op->getOperands())
      operands.push_back(
          of(operand, mlir::isa<TransposeOp>(op) ? consumers.axes.lookup(operand) : axis));
    Shape shape = shapeOf(value);
    shape[axis] = count;
    return known[value] = copyOnto(b, op, operands, {shape})[0];
  }

  Builder &b;
  const Consumers &consumers;
  Dim first, count;
  llvm::DenseMap<Value, Tensor> known;
};

} // namespace

void replaceInParts(Builder &b, Value whole, const AxisParts &parts, PartMaker make) {
  mlir::OpBuilder::InsertionGuard guard(b);
  std::optional<Consumers> joined = consumersOf(whole);
  Consumers consumers;
  llvm::SmallVector<Value> wanted;
  if (joined) {
    consumers = *joined;
    b.setInsertionPointToEnd(whole.getParentBlock());
    for (WriteOp write : consumers.writes)
      wanted.push_back(write.getValue());
  } else {
    consumers.axes[whole] = 0;
    wanted.push_back(whole);
  }

  Tensors results = tile(b, TileLoop{"part", parts.count()}, /*parallel=*/true, [&](ShapeRef at) {
    ConsumerParts part{b, consumers, parts.start(at[0]), parts.length(at[0]),
                       llvm::DenseMap<Value, Tensor>()};
    part.known[whole] = make(part.first, part.count);
    return llvm::map_to_vector(wanted, [&](Value value) {
      int64_t axis = consumers.axes.lookup(value);
      Piece piece{part.of(value, axis), shapeOf(value), Shape(rankOf(value))};
      piece.starts[axis] = part.first;
      return piece;
    });
  });

  if (!joined)
    return whole.replaceAllUsesWith(results[0]);
  for (auto [write, result] : llvm::zip_equal(consumers.writes, results)) {
    b.write(write.getSlot(), write.getName(), result);
    write.erase();
  }
}

} // namespace gradc::plan
