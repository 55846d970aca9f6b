#include "passes/plan/weights/DirectWeights.h"

#include "dialects/graph/OpKinds.h"
#include "passes/plan/Apart.h"
#include "passes/plan/fusion/StoredOps.h"
#include "passes/plan/weights/QuantizedMatrix.h"
#include "passes/plan/weights/Widener.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {
namespace {

/// A rectangle of a quantised matrix, by the axes of the operand that it is.
struct Part {
  QuantizedMatrix matrix;
  Type element;
  Shape starts;
};

std::optional<Part> partOf(Value value) {
  if (std::optional<QuantizedMatrix> matrix = QuantizedMatrix::match(value))
    return Part{*matrix, elementOf(value), Shape(2)};
  Operation *op = value.getDefiningOp();
  auto slice = dyn_cast<SliceOp>(op);
  if (slice ? slice.getSteps() != AxesRef{1, 1} : !isa<TransposeOp>(op) && !isWidening(op))
    return std::nullopt;
  std::optional<Part> part = partOf(op->getOperand(0));
  if (part && slice)
    for (auto [start, further] : llvm::zip(part->starts, slice.getStarts()))
      start += further;
  if (auto transpose = dyn_cast<TransposeOp>(op); part && transpose) {
    part->starts = extentsAt(part->starts, transpose.getPermutation());
    part->matrix.rowAxis = transpose.getPermutation()[part->matrix.rowAxis];
  }
  return part;
}

/// One axis of the weight is summed over, and the other is an axis of the result alone.
bool isPlainProduct(ContractOp op, unsigned side) {
  std::array loops = {op.getLhsLoops(), op.getRhsLoops()};
  Shape extents = loopExtentsOf(op);
  int64_t summed = rankOf(op);
  return isTiled(op) && std::ssize(extents) == summed + 1 && loops[side].size() == 2 &&
         llvm::all_of(loops[side], [&](int64_t loop) {
           return extents[loop].upper() > 1 &&
                  llvm::is_contained(loops[1 - side], loop) == (loop == summed);
         });
}

} // namespace

bool readDirectly(ContractOp op, unsigned side) {
  Value weight = op->getOperand(side);
  std::optional<Part> part = isPlainProduct(op, side) ? partOf(weight) : std::nullopt;
  if (!part)
    return false;
  graph::Builder b(op.getLoc(), op);
  const QuantizedMatrix &matrix = part->matrix;
  Axes order = {matrix.rowAxis, 1 - matrix.rowAxis};
  Shape starts = extentsAt(part->starts, order);
  Shape shape = extentsAt(shapeOf(weight), order);

  // The operands have only the rows that are read, so that no others are computed or fetched.
  int64_t blockRows = matrix.quantization.getBlockRows();
  bool cuts = blockRows == 1 || blockRows >= matrix.codes.rows;
  Dim first = cuts ? std::exchange(starts[0], 0) : 0;
  Dim rows = cuts ? shape[0] : matrix.codes.rows;
  auto ofBlocks = [&](const QuantizedMatrix::Table &table) {
    Tensor all = table.build(b).convert(b.getF32Type());
    return Widener(b).whole(blockRows == 1 ? all.sliceAxis(0, first, rows) : all);
  };
  Tensor codes = matrix.codes.build(b).sliceAxis(0, first, rows);
  Tensor scales = ofBlocks(matrix.scales);
  Tensor zeros = matrix.zeros ? ofBlocks(*matrix.zeros) : Tensor();
  auto read =
      DequantizeOp::create(b, tensorType({rows, matrix.quantization.getColumns()}, part->element),
                           codes, scales, zeros, matrix.quantization);
  keepApart(read);
  op->setOperand(side,
                 b(read).slice(shape, starts, {1, 1}).transpose(order).convert(elementOf(weight)));
  return true;
}

} // namespace gradc::plan
