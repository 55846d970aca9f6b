// What each op computes. The interpreter rounds the results afterwards.
#pragma once

#include "interpreter/Interpreter.h"

namespace gradc::interpreter {

/// One execution of an op. The results start as zeros of the right shapes.
struct Step {
  const Array &operand(size_t index) const { return *operands[index]; }
  Array &result() { return results.front(); }
  Extents evaluate(graph::ShapeRef dims) const;

  const Call &call;
  /// Those of the call, and the computed ones that are bound so far.
  const Dimensions &dimensions;
  llvm::SmallVector<const Array *, 4> operands;
  llvm::SmallVector<Array, 1> results;
};

void execute(graph::UnaryOp op, Step &step);
void execute(graph::BinaryOp op, Step &step);
void execute(graph::CompareOp op, Step &step);
void execute(graph::SelectOp op, Step &step);
void execute(graph::ConvertOp op, Step &step);
void execute(graph::RandomOp op, Step &step);

void execute(graph::IotaOp op, Step &step);
void execute(graph::BroadcastOp op, Step &step);
void execute(graph::ReshapeOp op, Step &step);
void execute(graph::TransposeOp op, Step &step);
void execute(graph::SliceOp op, Step &step);
void execute(graph::PadOp op, Step &step);
void execute(graph::ConcatOp op, Step &step);
void execute(graph::WindowsOp op, Step &step);
void execute(graph::OverlapAddOp op, Step &step);
void execute(graph::GatherOp op, Step &step);
void execute(graph::MoveRowsOp op, Step &step);
void execute(graph::ScatterOp op, Step &step);

void execute(graph::ReduceOp op, Step &step);
void execute(graph::ScanOp op, Step &step);
void execute(graph::SortOp op, Step &step);
void execute(graph::ContractOp op, Step &step);
void execute(graph::ConvOp op, Step &step);
void execute(graph::WindowReduceOp op, Step &step);

void execute(graph::ActivationOp op, Step &step);
void execute(graph::SoftmaxOp op, Step &step);
void execute(graph::CrossEntropyOp op, Step &step);
void execute(graph::NormalizeOp op, Step &step);

void execute(graph::ScaledSumOp op, Step &step);
void execute(graph::BatchScaleOp op, Step &step);
void execute(graph::AttentionOp op, Step &step);
void execute(graph::AttentionGradOp op, Step &step);
void execute(graph::LinearCrossEntropyOp op, Step &step);
void execute(graph::LinearCrossEntropyGradOp op, Step &step);
void execute(graph::EmbeddingOp op, Step &step);
void execute(graph::EmbeddingGradOp op, Step &step);

/// Arithmetic on the cells of one element type.
class Arithmetic {
public:
  explicit Arithmetic(mlir::Type element);

  Cell apply(graph::BinaryKind kind, Cell a, Cell b) const;
  Cell combine(graph::Combiner kind, Cell earlier, Cell later) const;
  Cell identity(graph::Combiner kind) const;
  std::partial_ordering order(Cell a, Cell b) const;

  const bool isFloat;
  const bool isUnsigned;
  const unsigned width;
};

/// Maps an index to the cell `offset + sum(index * strides)`.
struct View {
  int64_t offset = 0;
  Extents strides;
};

/// An array as it is.
View denseView(ExtentsRef shape);
/// An array whose axis i runs along loop `loops[i]` of `count`, and that ignores the others.
View loopView(ExtentsRef shape, graph::AxesRef loops, int64_t count);

/// Calls `visit` with one cell of each view, for each index within `extents` in row-major order.
template <size_t Count, typename Visit>
void walk(ExtentsRef extents, const View (&views)[Count], Visit visit) {
  if (elementCount(extents) == 0)
    return;
  std::array<int64_t, Count> cells;
  for (size_t v = 0; v < Count; ++v)
    cells[v] = views[v].offset;
  auto advance = [&](int64_t axis, int64_t distance) {
    for (size_t v = 0; v < Count; ++v)
      cells[v] += views[v].strides[axis] * distance;
  };
  Extents index(extents.size());
  for (;;) {
    std::apply(visit, cells);
    int64_t axis = std::ssize(extents) - 1;
    for (; axis >= 0 && ++index[axis] == extents[axis]; --axis) {
      index[axis] = 0;
      advance(axis, 1 - extents[axis]);
    }
    if (axis < 0)
      return;
    advance(axis, 1);
  }
}

/// One line of an array along an axis. Rows are numbered in row-major order of the other axes.
struct Row {
  int64_t operator[](int64_t index) const { return first + index * stride; }
  int64_t number, first, stride, length;
};
void forEachRow(ExtentsRef shape, int64_t axis, llvm::function_ref<void(const Row &)> visit);

} // namespace gradc::interpreter
