#include "interpreter/Definitions.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::interpreter {
namespace {

/// A broken pass or a missing graph.require must not make the oracle itself misbehave.
View withinBounds(View view, ExtentsRef extents, const Array &array) {
  int64_t first = view.offset;
  int64_t last = view.offset;
  for (auto [extent, stride] : llvm::zip(extents, view.strides))
    (stride < 0 ? first : last) += (extent - 1) * stride;
  if (elementCount(extents) > 0 && (first < 0 || last >= array.size()))
    throw Error("a view reaches outside its tensor at these dimensions");
  return view;
}

void copyFrom(const Array &whole, const View &view, Array &part) {
  walk(part.shape, {denseView(part.shape), withinBounds(view, part.shape, whole)},
       [&](int64_t to, int64_t from) { part.cells[to] = whole.cells[from]; });
}

void combineInto(Array &whole, const View &view, const Array &part, Combiner kind) {
  Arithmetic type(whole.element);
  walk(part.shape, {withinBounds(view, part.shape, whole), denseView(part.shape)},
       [&](int64_t to, int64_t from) {
         whole.cells[to] = type.combine(kind, whole.cells[to], part.cells[from]);
       });
}

View partView(ExtentsRef whole, ExtentsRef starts, ExtentsRef steps) {
  View view = denseView(whole);
  for (auto [stride, start, step] : llvm::zip(view.strides, starts, steps)) {
    view.offset += start * stride;
    stride *= step;
  }
  return view;
}

View windowsView(ExtentsRef whole, ExtentsRef strides, ExtentsRef dilations) {
  View view = denseView(whole);
  size_t leading = whole.size() - strides.size();
  for (size_t i = 0; i < strides.size(); ++i) {
    view.strides.push_back(view.strides[leading + i] * dilations[i]);
    view.strides[leading + i] *= strides[i];
  }
  return view;
}

/// Visits each cell of a tensor of `shape` together with the cell of `table` that it stands for.
void forEachIndexed(const Array &table, ExtentsRef shape, ArrayRef<const Array *> indices,
                    AxesRef axes, function_ref<void(int64_t element, int64_t place)> visit) {
  if (table.cells.empty())
    return;
  Extents strides = denseView(table.shape).strides;
  View unindexed{0, Extents(shape.size())};
  Axes indexed;
  for (auto [i, axis] : llvm::enumerate(axes)) {
    if (axis == -1)
      indexed.push_back(static_cast<int64_t>(i));
    else
      unindexed.strides[axis] = strides[i];
  }
  walk(shape, {denseView(shape), unindexed}, [&](int64_t element, int64_t place) {
    for (size_t i = 0; i < indexed.size(); ++i)
      place += strides[indexed[i]] * std::clamp<int64_t>(indices[i]->cells[element].integer, 0,
                                                         table.shape[indexed[i]] - 1);
    visit(element, place);
  });
}

} // namespace

View denseView(ExtentsRef shape) {
  View view{0, Extents(shape.size(), 1)};
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis)
    view.strides[axis - 1] = view.strides[axis] * shape[axis];
  return view;
}

View loopView(ExtentsRef shape, AxesRef loops, int64_t count) {
  View view{0, Extents(count)};
  for (auto [loop, stride] : llvm::zip(loops, denseView(shape).strides))
    view.strides[loop] = stride;
  return view;
}

void forEachRow(ExtentsRef shape, int64_t axis, function_ref<void(const Row &)> visit) {
  View view = denseView(shape);
  Extents others(shape);
  others[axis] = 1;
  walk(others, {denseView(others), view}, [&](int64_t number, int64_t first) {
    visit({number, first, view.strides[axis], shape[axis]});
  });
}

void execute(IotaOp op, Step &step) {
  forEachRow(step.result().shape, static_cast<int64_t>(op.getAxis()), [&](const Row &row) {
    for (int64_t i = 0; i < row.length; ++i)
      step.result().cells[row[i]].integer = i;
  });
}

void execute(BroadcastOp op, Step &step) {
  const Array &input = step.operand(0);
  copyFrom(input, loopView(input.shape, op.getAxes(), step.result().rank()), step.result());
}

void execute(ReshapeOp, Step &step) {
  if (step.result().size() != step.operand(0).size())
    throw Error("a reshape changes the number of elements at these dimensions");
  step.result().cells = step.operand(0).cells;
}

void execute(TransposeOp op, Step &step) {
  const Array &input = step.operand(0);
  copyFrom(input, loopView(input.shape, inversePermutation(op.getPermutation()), input.rank()),
           step.result());
}

void execute(SliceOp op, Step &step) {
  const Array &input = step.operand(0);
  copyFrom(input, partView(input.shape, step.evaluate(op.getStarts()), op.getSteps()),
           step.result());
}

void execute(PadOp op, Step &step) {
  Array &result = step.result();
  llvm::fill(result.cells, step.operand(1).cells[0]);
  combineInto(result, partView(result.shape, step.evaluate(op.getStarts()), op.getSteps()),
              step.operand(0), Combiner::Replace);
}

void execute(ConcatOp op, Step &step) {
  View view = denseView(step.result().shape);
  for (const Array *input : step.operands) {
    combineInto(step.result(), view, *input, Combiner::Replace);
    view.offset += input->shape[op.getAxis()] * view.strides[op.getAxis()];
  }
}

void execute(WindowsOp op, Step &step) {
  const Array &input = step.operand(0);
  copyFrom(input, windowsView(input.shape, op.getStrides(), op.getDilations()), step.result());
}

void execute(OverlapAddOp op, Step &step) {
  Array &result = step.result();
  combineInto(result, windowsView(result.shape, op.getStrides(), op.getDilations()),
              step.operand(0), Combiner::Sum);
}

void execute(GatherOp op, Step &step) {
  const Array &table = step.operand(0);
  Array &result = step.result();
  forEachIndexed(
      table, result.shape, ArrayRef(step.operands).drop_front(), op.getAxes(),
      [&](int64_t element, int64_t place) { result.cells[element] = table.cells[place]; });
}

void execute(MoveRowsOp, Step &step) {
  const Array &input = step.operand(0);
  int64_t width = elementCount(ExtentsRef(input.shape).drop_front());
  for (auto [row, source] : llvm::enumerate(step.operand(1).cells)) {
    if (source.integer < 0)
      continue;
    if (source.integer >= input.shape[0] ||
        std::cmp_not_equal(step.operand(2).cells[source.integer].integer, row))
      throw Error("the sources and the targets of rows disagree");
    std::copy_n(input.cells.begin() + source.integer * width, width,
                step.result().cells.begin() + row * width);
  }
}

void execute(ScatterOp op, Step &step) {
  Array &table = step.result() = step.operand(0);
  const Array &updates = step.operand(1);
  Arithmetic type(table.element);
  Combiner kind = op.getKind();
  forEachIndexed(table, updates.shape, ArrayRef(step.operands).drop_front(2), op.getAxes(),
                 [&](int64_t element, int64_t place) {
                   table.cells[place] =
                       type.combine(kind, table.cells[place], updates.cells[element]);
                 });
}

} // namespace gradc::interpreter
