// Arithmetic that a composite's decomposition and its gradient rule have to spell alike.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

/// The type that floats of `element` are computed and accumulated in: at least f32.
mlir::Type workingType(mlir::Type element);
inline Tensor widened(Tensor x) { return x.convert(workingType(x.element())); }

/// The slices along an axis at a vector of places, and zeros for -1.
Tensor takeRows(Tensor x, int64_t axis, Tensor places);

/// Whether each label names one of `classes`.
Tensor isClass(Tensor labels, const Dim &classes);
/// For each element of `shape`, whether its place along `axis` is the label of its row.
Tensor isAtLabel(Tensor labels, ShapeRef shape, int64_t axis);
/// The gradient of the logits, from that of each row's loss.
Tensor crossEntropyGradient(Tensor logits, Tensor labels, int64_t axis, Tensor lossGradient);
/// The same from the logarithm of their softmax, which may cover only the classes from `first` on.
Tensor crossEntropySlope(Tensor logProbability, Tensor labels, int64_t axis, Tensor lossGradient,
                         const Dim &classes, const Dim &first = 0);

/// The terms of a softmax, with the largest of each row taken out so that none overflows.
struct SoftmaxTerms {
  SoftmaxTerms(Tensor x, int64_t axis)
      : largest(x.reduce(Combiner::Max, axis)), shifted(x - largest.unreduce(x.shape(), axis)),
        exponentials(exp(shifted)), sum(exponentials.sum(axis)) {}

  Tensor largest, shifted, exponentials, sum;
};

Tensor inverseDeviation(Tensor variance, double epsilon);

/// The probability that a standard normal variable is below x.
Tensor normalProbability(Tensor x);
/// The tanh form of GELU is x * sigmoid(x * (linear + cubic * x^2)).
struct GeluTanh {
  static constexpr double linear = 1.5957691216057308; // 2 * sqrt(2 / pi)
  static constexpr double cubic = 0.044715 * linear;
  static Tensor argument(Tensor x) { return x * (linear + cubic * (x * x)); }
};

/// Each window of a window_reduce on `input`, with its taps as trailing axes.
Tensor windowsOf(WindowReduceOp op, Tensor input);
/// Those trailing axes.
Axes tapAxesOf(WindowReduceOp op);

/// Whether it is a normalization's result, scaled and shifted. That is computed again from what the
/// normalization saves for itself.
bool isNormalized(mlir::Value x);

} // namespace gradc::graph
