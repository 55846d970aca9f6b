// One ONNX node as the function that imports it sees it. Whatever is missing or has the wrong kind
// throws gradc::Error, which the caller prefixes with the node's name.
#pragma once

#include "compiler/import/read/Model.h"
#include "compiler/import/translate/Facts.h"

namespace gradc::importer {

class Translator;

inline void expect(bool condition, const llvm::Twine &problem) {
  if (!condition)
    throw Error(problem.str());
}

/// Counts a negative axis from the end, and refuses one that is out of range.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Also refuses an axis that is listed twice.
Axes normalizeAxes(AxesRef axes, int64_t rank);

class Node {
public:
  Node(Translator &translator, const NodeRecord &record);

  Translator &translator;
  const NodeRecord &record;
  Builder &b;
  Facts &facts;

  int64_t opset() const { return record.opset; }
  const ImportOptions &options() const;

  // Operands.
  bool hasInput(size_t index) const { return record.input(index) != noValue; }
  Tensor input(size_t index);
  /// Null if it is left out.
  Tensor optionalInput(size_t index) { return hasInput(index) ? input(index) : Tensor(); }
  Tensor input(size_t index, int64_t minRank, int64_t maxRank);
  Tensor floatInput(size_t index, int64_t minRank = 0, int64_t maxRank = graph::maxRank);
  /// Requires this shape.
  Tensor shapedInput(size_t index, ShapeRef shape) {
    return fit(input(index), shape, describeInput(index));
  }
  /// An input with one element, as a scalar.
  Tensor scalarInput(size_t index);
  /// Any integers, as i64.
  Tensor indexInput(size_t index);
  Tensors inputs(size_t first = 0);
  std::string describeInput(size_t index) const;

  /// A shape in which data may decide an extent that is bounded, such as a mask's count.
  Shape boundedDims(size_t index);

  // Operands that must be known at compile time.
  Shape knownDims(size_t index);
  Dim knownDim(size_t index);
  Axes knownIntegers(size_t index);
  int64_t knownInteger(size_t index);
  llvm::SmallVector<double> knownReals(size_t index);
  [[noreturn]] void refuseUnknown(size_t index) const;

  bool wantsOutput(size_t index) const { return record.output(index) != noValue; }

  // Attributes. One without a fallback is required.
  bool has(llvm::StringRef name) const { return record.attribute(name) != nullptr; }
  int64_t integer(llvm::StringRef name, std::optional<int64_t> fallback = {}) const;
  int64_t positive(llvm::StringRef name, std::optional<int64_t> fallback = {}) const;
  bool flag(llvm::StringRef name, bool fallback = false) const {
    return integer(name, fallback) != 0;
  }
  double real(llvm::StringRef name, std::optional<double> fallback = {}) const;
  llvm::StringRef text(llvm::StringRef name, std::optional<llvm::StringRef> fallback = {}) const;
  /// One of these texts, and the first by default.
  llvm::StringRef choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices) const;
  int64_t axis(int64_t rank, int64_t fallback, llvm::StringRef name = "axis") const {
    return normalizeAxis(integer(name, fallback), rank);
  }
  /// A data type, where 0 also means the fallback.
  mlir::Type type(llvm::StringRef name, mlir::Type fallback = {}) const;
  /// Lists are empty by default.
  Axes integers(llvm::StringRef name) const;
  /// Exactly `count` numbers, none of them below `least`.
  Axes integers(llvm::StringRef name, size_t count, int64_t fallback, int64_t least) const;
  llvm::ArrayRef<float> reals(llvm::StringRef name) const;
  llvm::ArrayRef<llvm::StringRef> texts(llvm::StringRef name) const;
  const Graph &subgraph(llvm::StringRef name) const;
  /// A list that moved from an attribute to an input in some opset.
  Axes integersOrInput(llvm::StringRef name, size_t index);

  // Shapes. What cannot be proved here is checked when the program is called.
  void require(const Dim &nonNegative, const llvm::Twine &problem);
  Dim equate(const Dim &first, const Dim &second, const llvm::Twine &what);
  /// The quotient of an extent that must be a multiple of `divisor`.
  Dim divide(const Dim &extent, const Dim &divisor, const llvm::Twine &what);
  /// The tensor under a shape that must equal its own.
  Tensor fit(Tensor tensor, ShapeRef shape, const llvm::Twine &what);
  /// The shape that NumPy would broadcast both to.
  Shape commonShape(ShapeRef first, ShapeRef second);
  Tensor stretch(Tensor tensor, ShapeRef shape);
  Tensors broadcast(llvm::ArrayRef<Tensor> tensors);

  /// Fails the call unless each of the i64 `values` is from `first` to `last`.
  void checkRange(Tensor values, const Dim &first, const Dim &last, const llvm::Twine &what);
  /// Checks i64 indices from an input for an axis, and counts negative ones from its end.
  Tensor checkedIndices(Tensor indices, const Dim &extent, size_t input, bool mayBeNegative = true);

private:
  const AttributeRecord *find(llvm::StringRef name, AttributeRecord::Kind kind,
                              bool required) const;
};

} // namespace gradc::importer
