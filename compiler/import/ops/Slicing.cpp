// Ops that cut or pad a tensor at places that the shapes decide.
#include "compiler/import/ops/Common.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

Shape dimsOrAttribute(Node &n, size_t input, StringRef name) {
  if (n.hasInput(input))
    return n.knownDims(input);
  Axes values = n.integers(name);
  return {values.begin(), values.end()};
}

/// The listed axes, or else the first `count`.
Axes listedAxes(Node &n, size_t input, int64_t count, int64_t rank) {
  Axes axes = n.integersOrInput("axes", input);
  return normalizeAxes(axes.empty() ? allAxes(std::min(count, rank + 1)) : axes, rank);
}

/// Counts a negative place from the end, and moves it into the range.
Dim place(const Dim &index, const Dim &extent, const Dim &first, const Dim &last) {
  Dim modest = max(min(index, 2 * maxTensorElements), -2 * maxTensorElements);
  return min(max(modest + extent * min(max(-modest, 0), 1), first), last);
}

/// A tensor with one element, as some value known only at run time plus an offset.
std::pair<Value, Dim> splitOffset(Node &n, Value value) {
  Dim offset;
  for (int step = 0; step < 16; ++step) {
    Operation *op = value.getDefiningOp();
    if (isa_and_nonnull<ReshapeOp, BroadcastOp, ConvertOp>(op) &&
        elementOf(op->getOperand(0)).isInteger()) {
      value = op->getOperand(0);
      continue;
    }
    auto sum = dyn_cast_or_null<BinaryOp>(op);
    if (!sum || sum.getKind() != BinaryKind::Add)
      break;
    size_t side = n.facts.dims(sum.getLhs()) ? 0 : 1;
    std::optional<Shape> known = n.facts.dims(sum.getOperand(side));
    if (!known)
      break;
    offset += known->front();
    value = sum.getOperand(1 - side);
  }
  return {value, offset};
}

/// `x[start:end]` along one axis, where the data decides either.
Tensor sliceByData(Node &n, Tensor x, int64_t axis) {
  Dim extent = x.extent(axis);
  auto place = [&](size_t input) {
    Tensor index = n.indexInput(input).reshape({});
    return minimum(maximum(select(index < 0, index + n.b.dim(extent), index), 0), n.b.dim(extent));
  };
  Tensor start = place(1);
  Dim length = bindExtent(place(2) - start, n.translator.nameExtent(n.record), 0, extent.upper());
  return take(x, n.b.iota({length}, 0) + start, axis);
}

/// The same where the length may be known, as that of `x[i : i + 1]` is in the body of a loop.
Tensor sliceAtRunTime(Node &n, Tensor x) {
  if (n.input(1).shape() != Shape{1} || n.input(2).shape() != Shape{1} ||
      (n.hasInput(4) && n.knownIntegers(4) != Axes{1}))
    n.refuseUnknown(n.facts.dims(n.input(1)) ? 2 : 1);
  auto [start, startOffset] = splitOffset(n, n.input(1));
  auto [end, endOffset] = splitOffset(n, n.input(2));
  int64_t axis = listedAxes(n, 3, 1, x.rank())[0];
  if (start != end)
    return sliceByData(n, x, axis);
  Dim length = max(endOffset - startOffset, 0);
  Tensor first = n.indexInput(1).reshape({});
  n.checkRange(first, 0, x.extent(axis) - length, n.describeInput(1));
  return take(x, n.b.iota({length}, 0) + first, axis);
}

Results slice(Node &n) {
  Tensor x = n.input(0);
  if (n.hasInput(1) && !(n.facts.dims(n.input(1)) && n.facts.dims(n.input(2))))
    return sliceAtRunTime(n, x);
  Shape starts = dimsOrAttribute(n, 1, "starts");
  Shape ends = dimsOrAttribute(n, 2, "ends");
  Axes axes = listedAxes(n, 3, std::ssize(starts), x.rank());
  Axes steps = n.hasInput(4) ? n.knownIntegers(4) : Axes(axes.size(), 1);
  expect(llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}),
         "starts, ends, axes and steps must have one length");

  Shape shape = x.shape();
  Shape origin(x.rank());
  Axes strides(x.rank(), 1);
  for (auto [axis, start, end, anyStep] : llvm::zip(axes, starts, ends, steps)) {
    expect(anyStep != 0, "a step must not be 0");
    int64_t step = std::clamp(anyStep, -maxTensorElements, maxTensorElements);
    Dim extent = shape[axis];
    Dim last = step > 0 ? extent : extent - 1;
    origin[axis] = place(start, extent, 0, last);
    Dim span = place(end, extent, step > 0 ? 0 : -1, last) - origin[axis];
    shape[axis] = ceilDiv(max(step > 0 ? span : -span, 0), std::abs(step));
    strides[axis] = shape[axis].upper() > 1 ? step : 1;
  }
  return x.slice(shape, origin, strides);
}

Results split(Node &n) {
  Tensor x = n.input(0);
  int64_t axis = n.axis(x.rank(), 0);
  Dim extent = x.extent(axis);
  int64_t parts = std::ssize(n.record.outputs);
  Shape sizes = dimsOrAttribute(n, 1, "split");
  if (sizes.empty()) {
    expect(parts > 0 && n.integer("num_outputs", parts) == parts,
           "num_outputs must count its outputs");
    Dim size = n.opset() >= 18 ? ceilDiv(extent, parts) : n.divide(extent, parts, "the split axis");
    for (int64_t part = 0; part < parts; ++part)
      sizes.push_back(n.opset() >= 18 ? max(min(size, extent - size * part), 0) : size);
  } else {
    expect(std::ssize(sizes) == parts, "it needs a size for each output");
    n.equate(std::accumulate(sizes.begin(), sizes.end(), Dim()), extent,
             "the sum of the sizes and the split axis");
  }
  Tensors pieces;
  Dim start;
  for (const Dim &size : sizes)
    pieces.push_back(x.sliceAxis(axis, std::exchange(start, start + size), size));
  return pieces;
}

Tensor padWithOwnElements(Tensor x, int64_t axis, const Dim &before, const Dim &after,
                          StringRef mode) {
  Builder &b = x.builder();
  Dim extent = x.extent(axis);
  bool reflects = mode == "reflect";
  if (provablyAtMost(mode == "edge" ? 1 : max(before, after) + (reflects ? 1 : 0), extent)) {
    auto margin = [&](const Dim &width, bool front) {
      if (mode == "edge")
        return repeatEach(x.sliceAxis(axis, front ? 0 : extent - 1, 1), axis, width);
      return reflects ? x.sliceAxis(axis, front ? width : extent - 2, width, -1)
                      : x.sliceAxis(axis, front ? extent - width : 0, width);
    };
    Tensors parts = {margin(before, true), x, margin(after, false)};
    llvm::erase_if(parts, [&](Tensor part) { return part.extent(axis) == 0; });
    return concat(parts, axis);
  }
  // The margins may go round more than once. For the edge, the gather's own clamping does it.
  Tensor index = b.iota({before + extent + after}, 0) - b.dim(before);
  Tensor period = b.dim(reflects ? max(2 * extent - 2, 1) : extent);
  if (mode != "edge")
    index = floorMod(index, period);
  return take(x, reflects ? minimum(index, period - index) : index, axis);
}

Results pad(Node &n) {
  Tensor x = n.input(0);
  Shape pads = dimsOrAttribute(n, 1, "pads");
  Axes axes = listedAxes(n, 3, x.rank(), x.rank());
  expect(pads.size() == 2 * axes.size(), "it needs two pads for each axis");
  StringRef mode = n.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Shape shape = x.shape();
  Shape origin(x.rank());
  for (auto [axis, before, after] : llvm::zip(axes, pads, ShapeRef(pads).drop_front(axes.size()))) {
    shape[axis] += before + after;
    origin[axis] = before;
    if (mode == "constant" || (before == 0 && after == 0))
      continue;
    x = x.sliceAxis(axis, max(-before, 0), x.extent(axis) + min(before, 0) + min(after, 0));
    x = padWithOwnElements(x, axis, max(before, 0), max(after, 0), mode);
  }
  if (mode != "constant")
    return x.reshape(shape);
  bool hasFill = n.hasInput(2) && n.input(2).shape() != Shape{0};
  return x.padOrCrop(shape, origin,
                     hasFill ? n.scalarInput(2) : n.b.scalar(n.real("value", 0), x.element()));
}

Results centerCropPad(Node &n) {
  Tensor x = n.input(0);
  Shape sizes = n.knownDims(1);
  Axes axes = listedAxes(n, 2, x.rank(), x.rank());
  expect(sizes.size() == axes.size(), "it needs a size for each axis");
  Shape shape = x.shape();
  Shape origin(x.rank());
  for (auto [axis, size] : llvm::zip(axes, sizes)) {
    Dim growth = size - std::exchange(shape[axis], size);
    origin[axis] = floorDiv(max(growth, 0), 2) - floorDiv(max(-growth, 0), 2);
  }
  return x.padOrCrop(shape, origin);
}

} // namespace

OpRows slicingOps() {
  return {
      {"CenterCropPad", 18, 2, centerCropPad},
      {"Pad", 2, 4, pad},
      {"Slice", 1, 5, slice},
      {"Split", 2, 2, split},
  };
}

} // namespace gradc::importer
