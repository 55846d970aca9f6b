#include "dialects/graph/Builder.h"
#include "dialects/graph/TargetFacts.h"
#include "dialects/plan/Ops.h"
#include "passes/plan/Passes.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_LOWERCONVOLUTIONS
#include "passes/plan/Passes.h.inc"

namespace {

/// The letters of the products. Positions and taps take one for each spatial axis.
const Axes batch = {0}, group = {1}, inChannel = {2}, outChannel = {3};

template <typename... Lists>
Axes join(const Lists &...lists) {
  Axes all;
  (all.append(lists), ...);
  return all;
}

/// Splits `axis` into the groups and the channels of each.
Tensor splitGroups(Tensor x, int64_t axis, int64_t groups) {
  Shape shape = x.shape();
  shape[axis] = floorDiv(shape[axis], groups);
  shape.insert(shape.begin() + axis, groups);
  return x.reshape(shape);
}

/// Joins the last two axes, and moves them to `axis` without moving any data.
Tensor joinGroups(Tensor x, const Dim &channels, int64_t axis) {
  Shape shape = x.shape();
  shape.pop_back();
  shape.back() = channels;
  return x.reshape(shape).moveAxis(std::ssize(shape) - 1, axis);
}

/// The input form with strides, in which each position is `stride * q + phase`. Every phase is a
/// convolution without a stride by some of the taps, and zeros fill up those that have fewer.
Tensor lowerInPhases(Tensor output, Tensor filter, const WindowGeometry &geometry, int64_t groups,
                     ShapeRef result) {
  int64_t spatial = std::ssize(geometry.strides);
  Shape padded = filter.shape();
  Shape starts(padded.size());
  Shape split(ShapeRef(padded).take_front(2));
  WindowGeometry unstrided{Axes(spatial, 1), Axes(spatial, 1), {}};
  Shape positions, taps, whole = {result[0]};
  Axes positionLetters, tapLetters, splitLetters, resultLetters, tapAxes;
  for (int64_t i = 0; i < spatial; ++i) {
    int64_t stride = geometry.strides[i];
    starts[2 + i] = mod(-geometry.pads[i], stride);
    taps.push_back(ceilDiv(padded[2 + i] + starts[2 + i], stride));
    padded[2 + i] = taps[i] * stride;
    split.append({taps[i], stride});
    unstrided.pads.push_back(taps[i] - 1 - ceilDiv(geometry.pads[i], stride));
    positions.push_back(ceilDiv(result[2 + i], stride));
    whole.push_back(positions[i] * stride);

    int64_t position = 4 + (3 * i), tap = position + 1, phase = position + 2;
    positionLetters.push_back(position);
    tapLetters.push_back(tap);
    splitLetters.append({tap, phase});
    resultLetters.append({position, phase});
    tapAxes.push_back(2 + (2 * i));
  }
  whole.push_back(result[1]);
  Tensor mirrored = filter.pad(padded, starts, Axes(padded.size(), 1)).reshape(split).flip(tapAxes);
  return contract(splitGroups(output.paddedWindows(positions, taps, unstrided), 1, groups),
                  join(batch, group, outChannel, positionLetters, tapLetters),
                  splitGroups(mirrored, 0, groups),
                  join(group, outChannel, inChannel, splitLetters),
                  join(batch, resultLetters, group, inChannel))
      .reshape(whole)
      .moveAxis(spatial + 1, 1)
      .slice(result, Shape(result.size()), Axes(result.size(), 1));
}

Tensor lower(ConvOp op, graph::Builder &b) {
  ConvTensors tensors = convTensors(op);
  WindowGeometry geometry = geometryOf(op);
  auto groups = static_cast<int64_t>(op.getGroups());
  int64_t spatial = std::ssize(geometry.strides);
  Axes position = llvm::to_vector<6>(llvm::seq<int64_t>(4, 4 + spatial));
  Axes tap = llvm::to_vector<6>(llvm::seq<int64_t>(4 + spatial, 4 + 2 * spatial));
  auto spatialExtents = [](Value tensor) { return Shape(ShapeRef(shapeOf(tensor)).drop_front(2)); };
  Shape taps = spatialExtents(tensors.filter);
  Shape result = shapeOf(op);
  Axes filterLetters = join(group, outChannel, inChannel, tap);
  Axes outputLetters = join(batch, group, outChannel, position);

  if (op.getForm() != ConvForm::Input) {
    Tensor windows = splitGroups(
        b(tensors.input).paddedWindows(spatialExtents(tensors.output), taps, geometry), 1, groups);
    Axes letters = join(batch, group, inChannel, position, tap);
    if (op.getForm() == ConvForm::Output)
      return joinGroups(contract(windows, letters, splitGroups(b(tensors.filter), 0, groups),
                                 filterLetters, join(batch, position, group, outChannel)),
                        result[1], 1);
    Tensor output = splitGroups(b(tensors.output), 1, groups);
    // The result lies as the parameter does.
    if (!targetOf(op).filterOutputsInnermost)
      return contract(windows, letters, output, outputLetters,
                      join(group, outChannel, tap, inChannel))
          .reshape(extentsAt(result, channelsLast(spatial + 2)))
          .moveAxis(spatial + 1, 1);
    Tensor filter =
        contract(windows, letters, output, outputLetters, join(tap, inChannel, group, outChannel));
    return joinGroups(filter, result[0], 0).moveAxis(spatial + 1, 1);
  }

  if (llvm::any_of(geometry.strides, [](int64_t stride) { return stride > 1; })) {
    // A depthwise convolution waits for memory, so the zeros cost less than more passes would.
    bool depthwise = groups > 1 && result[1] == groups;
    auto isStatic = [](const Dim &extent) { return extent.isStatic(); };
    if (depthwise && llvm::all_of(geometry.dilations, [](int64_t step) { return step == 1; }) &&
        llvm::all_of(geometry.pads, isStatic))
      return lowerInPhases(b(tensors.output), b(tensors.filter), geometry, groups, result);
    Tensor windows = contract(splitGroups(b(tensors.output), 1, groups), outputLetters,
                              splitGroups(b(tensors.filter), 0, groups), filterLetters,
                              join(batch, position, tap, group, inChannel));
    return joinGroups(windows, result[1], 1).paddedOverlapAdd(result, geometry);
  }

  // Without a stride, the transpose is a convolution by the mirrored filter.
  for (auto [pad, extent, dilation] : llvm::zip(geometry.pads, taps, geometry.dilations))
    pad = (extent - 1) * dilation - pad;
  Tensor windows = b(tensors.output).paddedWindows(spatialExtents(op), taps, geometry);
  Tensor mirrored = b(tensors.filter).flip(otherAxes({0, 1}, spatial + 2));
  return joinGroups(contract(splitGroups(windows, 1, groups), join(outputLetters, tap),
                             splitGroups(mirrored, 0, groups), filterLetters,
                             join(batch, position, group, inChannel)),
                    result[1], 1);
}

struct LowerConvolutions : impl::LowerConvolutionsBase<LowerConvolutions> {
  void runOnOperation() override {
    getOperation().walk([&](ConvOp op) {
      if (op->hasAttr(libraryMark))
        return;
      graph::Builder b(op.getLoc(), op);
      if (failed(reportErrors(op, [&] { op.replaceAllUsesWith(lower(op, b).value()); })))
        return signalPassFailure();
      op.erase();
    });
  }
};

} // namespace
} // namespace gradc::plan
