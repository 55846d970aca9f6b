#include "passes/plan/fusion/Views.h"

namespace gradc::plan {

Expr spreadView(const Expr &value, AxesRef axes, int64_t rank) {
  return editPlaces(value, [&](ExprNode &node) {
    Shape strides(rank);
    for (auto [axis, stride] : llvm::zip_equal(axes, node.place.strides))
      strides[axis] = stride;
    node.place.strides = std::move(strides);
  });
}

Expr sliceView(const Expr &value, ShapeRef starts, AxesRef steps) {
  return editPlaces(value, [&](ExprNode &node) {
    for (auto [stride, start, step] : llvm::zip_equal(node.place.strides, starts, steps)) {
      node.place.offset += start * stride;
      stride *= step;
    }
  });
}

Expr windowsView(const Expr &value, AxesRef strides, AxesRef dilations) {
  return editPlaces(value, [&](ExprNode &node) {
    Shape &own = node.place.strides;
    size_t leading = own.size() - strides.size();
    for (size_t i = 0; i < strides.size(); ++i) {
      own.push_back(own[leading + i] * dilations[i]);
      own[leading + i] *= strides[i];
    }
  });
}

Expr reshapeView(const Expr &value, ShapeRef from, ShapeRef to) {
  bool empty = graph::maxElements(from) == 0 || graph::maxElements(to) == 0;
  bool expressible = true;
  Expr view = editPlaces(value, [&](ExprNode &node) {
    std::optional<Affine> place =
        empty ? Affine{0, Shape(to.size())} : reshaped(node.place, from, to);
    expressible &= place.has_value();
    node.place = place.value_or(Affine());
  });
  return expressible ? view : nullptr;
}

bool liesAs(ShapeRef strides, ShapeRef others, ShapeRef shape) {
  return llvm::all_of(llvm::zip_equal(shape, strides, others), [](auto axis) {
    auto [extent, stride, other] = axis;
    return extent == 1 || stride == other;
  });
}

bool isRowMajor(const Expr &expr, ShapeRef shape) {
  return expr->isLoad() && expr->place.offset == 0 &&
         liesAs(expr->place.strides, rowMajorStrides(shape), shape);
}

} // namespace gradc::plan
