#include "dialects/graph/Builder.h"
#include "passes/plan/Passes.h"

using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_KEEPCONVOLUTIONS
#include "passes/plan/Passes.h.inc"

namespace {

/// A convolution along one axis, as one along two of which the first has one position.
Tensor convolve(ConvForm form, Tensor lhs, Tensor rhs, ShapeRef shape, WindowGeometry geometry,
                int64_t groups) {
  if (geometry.strides.size() > 1) {
    Tensor result = conv(form, lhs, rhs, shape, geometry, groups);
    result.value().getDefiningOp()->setAttr(libraryMark, lhs.builder().getUnitAttr());
    return result;
  }
  auto asPlane = [](ShapeRef line) { return Shape{line[0], line[1], 1, line[2]}; };
  geometry = {{1, geometry.strides[0]}, {1, geometry.dilations[0]}, {0, geometry.pads[0]}};
  return convolve(form, lhs.reshape(asPlane(lhs.shape())), rhs.reshape(asPlane(rhs.shape())),
                  asPlane(shape), geometry, groups)
      .reshape(shape);
}

bool suitsLibrary(ConvOp op) {
  ConvTensors tensors = convTensors(op);
  Shape filter = shapeOf(tensors.filter);
  bool windowsTile = op.getGroups() == 1;
  for (auto [taps, stride, dilation] :
       llvm::zip(llvm::drop_begin(filter, 2), op.getStrides(), op.getDilations()))
    windowsTile &= taps == stride && (dilation == 1 || stride == 1);
  mlir::Type element = elementOf(op);
  return !windowsTile && mlir::isa<mlir::FloatType>(element) && !element.isF64() &&
         op.getStrides().size() <= 3 && maxElements(filter) > 0 &&
         maxElements(shapeOf(tensors.input)) > 0 && maxElements(shapeOf(tensors.output)) > 0;
}

Tensor inLibraryForm(ConvOp op, Builder &b) {
  ConvTensors tensors = convTensors(op);
  WindowGeometry geometry = geometryOf(op);
  Shape input = shapeOf(tensors.input);
  Shape padded = input;
  Shape starts(input.size());
  for (auto [i, pad] : llvm::enumerate(geometry.pads)) {
    size_t axis = i + 2;
    Dim span = (shapeOf(tensors.filter)[axis] - 1) * geometry.dilations[i] + 1;
    Dim positions = shapeOf(tensors.output)[axis];
    // The library pads both ends alike, and derives the positions from that.
    if (pad.lower() >= 0 && provablyLess(pad, span) &&
        floorDiv(input[axis] + pad * 2 - span, geometry.strides[i]) + 1 == positions)
      continue;
    starts[axis] = std::exchange(pad, 0);
    padded[axis] = max((positions - 1) * geometry.strides[i] + span, 0);
  }
  auto groups = static_cast<int64_t>(op.getGroups());
  if (op.getForm() != ConvForm::Input)
    return convolve(op.getForm(), b(op.getLhs()).padOrCrop(padded, starts), b(op.getRhs()),
                    shapeOf(op), geometry, groups);
  for (Dim &start : starts)
    start = -start;
  return convolve(op.getForm(), b(op.getLhs()), b(op.getRhs()), padded, geometry, groups)
      .padOrCrop(input, starts);
}

struct KeepConvolutions : impl::KeepConvolutionsBase<KeepConvolutions> {
  void runOnOperation() override {
    getOperation().walk([&](ConvOp op) {
      if (!suitsLibrary(op))
        return;
      Builder b(op.getLoc(), op);
      if (mlir::failed(
              reportErrors(op, [&] { op.replaceAllUsesWith(inLibraryForm(op, b).value()); })))
        return signalPassFailure();
      op.erase();
    });
  }
};

} // namespace
} // namespace gradc::plan
