// Recognizes the tensors that a model makes from the results of Softmax and Sigmoid.
#pragma once

#include "dialects/graph/Ops.h"

namespace gradc::graph {

/// Whether each element of an op's result is one of its first operand's, in some float type.
bool rearranges(mlir::Operation *op);
/// What a chain of such ops starts from.
mlir::Value beforeRearranging(mlir::Value value);

bool isSigmoid(mlir::Value value);
/// The `p` of `1 - p`, or null.
mlir::Value complemented(mlir::Value value);
/// The `s` of `s == 0 ? c : s`, which keeps a divisor from being zero, or null.
mlir::Value guarded(mlir::Value value);

/// The axis of a tensor along which its softmax or log-softmax was taken, if it still has that.
std::optional<int64_t> softmaxAxisOf(mlir::Value value);

/// What is known of a tensor that cannot be negative.
struct Magnitude {
  double upper;
  /// It comes from a softmax or a sigmoid, and nothing has scaled it up since.
  bool isSquashed = false;
  /// Its logarithm, and that of one minus it, follow from values that do not underflow.
  bool hasExactLog = false;
  bool hasExactComplement = false;

  /// A sum of softmaxes is one, though it passes 1.
  bool isProbability() const { return isSquashed && std::isfinite(upper); }
  /// Allows for the epsilon that a model adds.
  bool isAtMostOne() const { return upper < 1.001; }
};

class Magnitudes {
public:
  /// Empty for a tensor that may be negative, or that has a constant factor above 1.
  std::optional<Magnitude> of(mlir::Value value);

private:
  std::optional<Magnitude> derive(mlir::Value value);
  std::optional<Magnitude> ofEither(mlir::ValueRange values);
  std::optional<Magnitude> ofBinary(BinaryOp op);
  std::optional<Magnitude> ofQuotient(mlir::Value dividend, mlir::Value divisor);
  std::optional<Magnitude> ofReduction(ReduceOp op);

  llvm::DenseMap<mlir::Value, std::optional<Magnitude>> known;
  int depth = 0;
};

} // namespace gradc::graph
