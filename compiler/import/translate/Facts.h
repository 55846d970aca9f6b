// What is known of a tensor at compile time. It is worked out from the graph ops that compute the
// tensor, so the importer of an ONNX op need not say how that op folds.
#pragma once

#include "dialects/graph/Builder.h"

#include <unordered_map>

namespace gradc::importer {

using namespace graph; // NOLINT(google-build-using-namespace)

/// The most elements that a graph.constant keeps, unless they are all the same.
constexpr int64_t maxLiteralElements = 256;

/// An exact element of a tensor in shape arithmetic. Only a float has a denominator.
struct Ratio {
  Dim numerator;
  Dim denominator = 1;
};
using Ratios = std::vector<Ratio>;

/// Holds all elements of an integer tensor.
struct Interval {
  Dim lower = INT64_MIN;
  Dim upper = INT64_MAX;

  bool within(const Dim &first, const Dim &last) const;
};

/// The elements of a small op's result from those of its operands, if they are exact.
std::optional<Ratios> evaluateSymbolically(mlir::Operation *op, llvm::ArrayRef<Ratios> operands);
/// The bounds of an op's integer result from those of its operands.
Interval boundsOfResult(mlir::Operation *op, llvm::ArrayRef<Interval> operands);

class Facts {
public:
  /// Whether it depends on no slot and no named dimension.
  bool isConstant(mlir::Value tensor) { return of(tensor).constant; }
  /// Whether a kernel would sooner compute it than load it, as it would a causal mask.
  bool isCheap(mlir::Value tensor) { return of(tensor).cheap; }
  Interval bounds(mlir::Value tensor) { return of(tensor).bounds; }
  void assumeBounds(mlir::Value tensor, const Interval &bounds) {
    known[tensor.getImpl()].bounds = bounds;
  }

  /// Null unless it is constant, and computing it touches at most `effort` elements.
  mlir::DenseElementsAttr constant(mlir::Value tensor, int64_t effort = 1 << 22);
  /// The elements of an integer or bool tensor.
  std::optional<Shape> dims(mlir::Value tensor);
  /// The one value of all its elements.
  std::optional<double> uniform(mlir::Value tensor);

  /// A small tensor that is known, as a literal or a graph.dim. Any other stays as it is.
  Tensor simplify(Tensor tensor);

private:
  struct Fact {
    bool constant = false;
    bool cheap = false;
    int64_t effort = 0;
    Interval bounds;
    /// Only of a tensor that is not constant.
    std::optional<Ratios> elements;
  };

  const Fact &of(mlir::Value tensor);
  Fact derive(mlir::Value tensor);
  std::optional<Ratios> ratios(mlir::Value tensor);

  std::unordered_map<void *, Fact> known;
  /// Shared by all folding, so that no model makes the interpreter run for long.
  int64_t effortLeft = int64_t{1} << 26;
  int64_t symbolicLeft = int64_t{1} << 23;
};

} // namespace gradc::importer
