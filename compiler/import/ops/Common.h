// Pieces that several families of ops are written with.
#pragma once

#include "compiler/import/translate/Registry.h"

namespace gradc::importer {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Half precision as float32, for formulas whose constants or counts it cannot hold.
Tensor widened(Tensor x);
/// Also makes integers float64.
Tensor asReal(Tensor x);
/// An extent as a scalar of the type of `like`.
Tensor count(const Dim &extent, Tensor like);
/// As in PyTorch, the gradient passes at the bounds themselves.
Tensor clamp(Tensor x, Operand low, Operand high);
/// Rounds a float to an integer type, and saturates.
Tensor roundTo(Tensor x, mlir::Type element);
/// The remainder that has the divisor's sign.
Tensor floorMod(Tensor a, Tensor b);
/// The `p`-th root of a sum of powers, with the gradient 0 at 0.
Tensor root(Tensor sum, double p);
Tensor absPower(Tensor x, double p);
inline Tensor isNan(Tensor x) { return notEqual(x, x); }
/// The first or last place of the largest or smallest element along an axis.
Tensor argExtremum(Combiner kind, Tensor x, int64_t axis, bool last = false);

Shape withExtent(ShapeRef shape, int64_t axis, const Dim &extent);
Shape joined(ShapeRef front, ShapeRef back);
Axes axesFrom(int64_t first, int64_t end);
/// The extents after those of the batch and the channels.
inline Shape spatial(Tensor x) { return extentsAt(x.shape(), axesFrom(2, x.rank())); }
/// Adds an axis of extent 1.
Tensor unsqueeze(Tensor x, int64_t axis);
/// The element at one place along an axis, without that axis.
Tensor pick(Tensor x, int64_t axis, const Dim &index);
/// Joins tensors along a new axis.
Tensor stack(llvm::ArrayRef<Tensor> parts, int64_t axis);
/// Repeats each element along an axis `times` times in a row.
Tensor repeatEach(Tensor x, int64_t axis, const Dim &times);
/// Replaces an axis with those of `indices`, which are checked and not negative.
Tensor take(Tensor x, Tensor indices, int64_t axis);
/// A vector input, spread along one axis of `shape`.
Tensor alongAxis(Node &n, size_t input, ShapeRef shape, int64_t axis);
/// Adds an optional vector input along an axis.
Tensor addBias(Node &n, Tensor x, size_t input, int64_t axis);
/// Applies `compute` to the axis that an input names. If that is known only at run time, there is a
/// branch for each of the first `choices` axes, and all must give one shape.
Tensor alongInputAxis(Node &n, size_t input, int64_t rank, int64_t choices,
                      llvm::function_ref<Tensor(int64_t)> compute);
/// As NumPy's.
Tensor matmul(Node &n, Tensor a, Tensor b);

/// The elementwise function that an attribute names, as RNNs and fused ops do. It takes its
/// parameters off the front of the two lists.
Tensor namedActivation(llvm::StringRef name, Tensor x, llvm::ArrayRef<float> &alphas,
                       llvm::ArrayRef<float> &betas);

/// The windows of a convolution or pooling, from the node's attributes.
struct Windows {
  WindowGeometry geometry;
  Shape taps, endPads, positions;
};
Windows windowsOf(Node &n, ShapeRef extents, ShapeRef taps);
/// The node's convolution of these two.
Tensor convolve(Node &n, Tensor x, Tensor filter);

/// The distance between two samples as a weight: a tent, or Keys's cubic with the coefficient `a`.
Tensor linearWeight(Tensor distance);
Tensor cubicWeight(Tensor distance, double a);

} // namespace gradc::importer
