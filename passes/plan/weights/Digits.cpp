#include "passes/plan/weights/Digits.h"

#include "dialects/graph/OpKinds.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {
namespace {

ArrayRef<int64_t> extentsOf(Value value) { return cast<ShapedType>(value.getType()).getShape(); }

bool isStatic(Value value) { return cast<ShapedType>(value.getType()).hasStaticShape(); }

void append(AxisDigits &digits, Digit inner) {
  if (inner.extent == 1)
    return;
  if (!digits.empty() && digits.back().stride == inner.stride * inner.extent)
    digits.back() = {digits.back().extent * inner.extent, inner.stride};
  else
    digits.push_back(inner);
}

int64_t countOf(ArrayRef<Digit> digits) {
  int64_t count = 1;
  for (Digit digit : digits)
    count *= digit.extent;
  return count;
}

/// Deals the digits out to axes of these extents, cutting one where an axis ends inside it.
std::optional<Digits> dealt(AxisDigits rest, ArrayRef<int64_t> extents) {
  Digits axes(extents.size());
  for (auto [axis, extent] : llvm::reverse(llvm::zip(axes, extents))) {
    for (int64_t missing = extent; missing > 1; missing /= axis.front().extent) {
      Digit &inner = rest.back();
      int64_t taken = std::min(inner.extent, missing);
      if (inner.extent % taken != 0 || missing % taken != 0)
        return std::nullopt;
      axis.insert(axis.begin(), {taken, inner.stride});
      inner = {inner.extent / taken, inner.stride * taken};
      rest.pop_back_n(inner.extent == 1);
    }
  }
  return axes;
}

std::optional<Digits> reshaped(const Digits &from, ReshapeOp op) {
  AxisDigits all;
  for (auto [axis, extent] : llvm::zip(from, extentsOf(op.getInput()))) {
    if (countOf(axis) != extent)
      return std::nullopt;
    for (Digit digit : axis)
      append(all, digit);
  }
  return dealt(all, extentsOf(op));
}

/// The outermost digit may then end halfway through its last value.
AxisDigits cropped(ArrayRef<Digit> digits, int64_t extent) {
  while (!digits.empty() && countOf(digits.drop_front()) >= extent)
    digits = digits.drop_front();
  AxisDigits kept(digits);
  if (!kept.empty())
    kept.front().extent = llvm::divideCeilSigned(extent, countOf(digits.drop_front()));
  return kept;
}

std::optional<Digits> through(const Digits &from, Operation *view) {
  if (auto reshape = dyn_cast<ReshapeOp>(view))
    return reshaped(from, reshape);
  ArrayRef<int64_t> extents = extentsOf(view->getResult(0));
  Digits to(extents.size());
  for (auto [axis, digits] : llvm::enumerate(to)) {
    if (auto transpose = dyn_cast<TransposeOp>(view))
      digits = from[transpose.getPermutation()[axis]];
    else if (isa<SliceOp>(view))
      digits = cropped(from[axis], extents[axis]);
    else
      append(digits, {extents[axis], 0});
  }
  if (auto broadcast = dyn_cast<BroadcastOp>(view))
    for (auto [axis, digits] : llvm::zip(broadcast.getAxes(), from))
      if (!digits.empty())
        to[axis] = digits;
  return to;
}

} // namespace

bool keepsDigits(Operation *op) {
  if (!isView(op) || !isStatic(op->getOperand(0)) || !isStatic(op->getResult(0)))
    return false;
  auto slice = dyn_cast<SliceOp>(op);
  return !slice || (llvm::all_of(slice.getStarts(), [](const Dim &start) { return start == 0; }) &&
                    llvm::all_of(slice.getSteps(), [](int64_t step) { return step == 1; }));
}

std::optional<Digits> digitsOf(Value value) {
  int64_t count = maxElements(shapeOf(value));
  if (!isStatic(value) || count == 0)
    return std::nullopt;
  return dealt({{count, 1}}, extentsOf(value));
}

std::optional<Digits> through(std::optional<Digits> digits, ArrayRef<Operation *> views) {
  for (Operation *view : llvm::reverse(views))
    if (digits)
      digits = through(*digits, view);
  return digits;
}

} // namespace gradc::plan
