#include "compiler/import/translate/Facts.h"

#include "interpreter/Interpreter.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr int64_t maxSymbolicElements = 2 * maxRank;

int64_t staticElements(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return type.hasStaticShape() ? type.getNumElements() : INT64_MAX;
}

bool hasFacts(Operation *op) {
  return op && op->getNumRegions() == 0 && !isa<ReadOp, RandomOp>(op);
}

bool isCheapOp(Operation *op) {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return constant.getValue().isSplat() || constant.getValue().size() <= maxLiteralElements;
  if (isa<UnaryOp, BinaryOp>(op) && !elementOf(op->getResult(0)).isInteger())
    return isa<BinaryOp>(op) && cast<BinaryOp>(op).getKind() != BinaryKind::Pow;
  return isa<UnaryOp, BinaryOp, IotaOp, CompareOp, SelectOp, ConvertOp, BroadcastOp, ReshapeOp,
             TransposeOp, SliceOp>(op);
}

/// An upper bound of the steps that the interpreter takes for one op.
uint64_t effortOf(Operation *op) {
  auto size = [](Value tensor) { return std::max<uint64_t>(staticElements(tensor), 1); };
  uint64_t effort = size(op->getResult(0));
  if (isa<ContractOp, ConvOp>(op))
    return llvm::SaturatingMultiply(effort,
                                    std::min(size(op->getOperand(0)), size(op->getOperand(1))));
  if (auto pool = dyn_cast<WindowReduceOp>(op))
    for (uint64_t taps : pool.getWindow())
      effort = llvm::SaturatingMultiply(effort, taps);
  return effort;
}

/// The simple fraction that rounds to this float32 or float64, such as 7/10.
std::optional<Ratio> fractionOf(double value, Type element) {
  for (int64_t denominator = 3; denominator <= 100 && std::abs(value) < 1024; ++denominator) {
    double numerator = std::round(value * static_cast<double>(denominator));
    double quotient = numerator / static_cast<double>(denominator);
    if (element.isF32() ? static_cast<float>(quotient) == value
                        : element.isF64() && quotient == value)
      return Ratio{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

/// Floats count only if they are simple fractions, such as 0.25.
std::optional<Ratios> ratiosOf(DenseElementsAttr attribute) {
  Ratios ratios;
  Type element = attribute.getElementType();
  if (element.isInteger()) {
    bool isSigned = !element.isUnsignedInteger() && !element.isInteger(1);
    for (const APInt &value : attribute.getValues<APInt>()) {
      if (!isSigned && !value.isIntN(63))
        return std::nullopt;
      ratios.push_back(
          {isSigned ? value.getSExtValue() : static_cast<int64_t>(value.getZExtValue())});
    }
    return ratios;
  }
  for (const APFloat &value : attribute.getValues<APFloat>()) {
    double scaled = value.convertToDouble();
    int64_t denominator = 1;
    for (; scaled != std::floor(scaled) && denominator < 1024; denominator *= 2)
      scaled *= 2;
    if (scaled == std::floor(scaled) && std::abs(scaled) <= 1 << 24)
      ratios.push_back({static_cast<int64_t>(scaled), denominator});
    else if (std::optional<Ratio> fraction = fractionOf(value.convertToDouble(), element))
      ratios.push_back(*fraction);
    else
      return std::nullopt;
  }
  return ratios;
}

Interval boundsOfElements(const Ratios &elements) {
  if (elements.empty())
    return {0, 0};
  Interval bounds{elements[0].numerator, elements[0].numerator};
  for (const Ratio &element : elements)
    bounds = {min(bounds.lower, element.numerator), max(bounds.upper, element.numerator)};
  return bounds;
}

} // namespace

const Facts::Fact &Facts::of(Value tensor) {
  SmallVector<Value> pending = {tensor};
  while (!pending.empty()) {
    Value next = pending.back();
    if (known.contains(next.getImpl())) {
      pending.pop_back();
      continue;
    }
    if (hasFacts(next.getDefiningOp()))
      for (Value operand : next.getDefiningOp()->getOperands())
        if (!known.contains(operand.getImpl()))
          pending.push_back(operand);
    if (pending.back() == next)
      known[next.getImpl()] = derive(next);
  }
  return known[tensor.getImpl()];
}

Facts::Fact Facts::derive(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!hasFacts(op))
    return {};
  Fact fact{.constant = !isa<DimOp>(op) && staticElements(tensor) != INT64_MAX,
            .cheap = isCheapOp(op)};
  for (NamedAttribute attribute : op->getAttrs())
    if (auto dims = dyn_cast<DimsAttr>(attribute.getValue()))
      fact.constant &= llvm::all_of(dims.getDims(), std::mem_fn(&Dim::isStatic));

  uint64_t effort = effortOf(op);
  bool symbolic = staticElements(tensor) <= maxSymbolicElements;
  SmallVector<Interval, 3> bounds;
  for (Value operand : op->getOperands()) {
    const Fact &before = known[operand.getImpl()];
    fact.constant &= before.constant;
    fact.cheap &= before.cheap;
    effort = llvm::SaturatingAdd<uint64_t>(effort, before.effort);
    symbolic &=
        before.elements || (before.constant && staticElements(operand) <= maxLiteralElements);
    bounds.push_back(before.bounds);
  }
  fact.effort = static_cast<int64_t>(std::min<uint64_t>(effort, INT64_MAX));

  try {
    if (symbolic && !fact.constant && symbolicLeft > 0) {
      symbolicLeft -= staticElements(tensor);
      SmallVector<Ratios, 3> operands;
      for (Value operand : op->getOperands())
        if (std::optional<Ratios> elements = ratios(operand))
          operands.push_back(std::move(*elements));
      if (operands.size() == op->getNumOperands())
        fact.elements = evaluateSymbolically(op, operands);
    }
    if (elementOf(tensor).isInteger())
      fact.bounds = fact.elements ? boundsOfElements(*fact.elements) : boundsOfResult(op, bounds);
  } catch (const Error &) { // NOLINT(bugprone-empty-catch)
    // Arithmetic that Dims cannot hold is left to run time.
  }
  return fact;
}

DenseElementsAttr Facts::constant(Value tensor, int64_t effort) {
  if (auto literal = tensor.getDefiningOp<ConstantOp>())
    return cast<DenseElementsAttr>(literal.getValue());
  const Fact &fact = of(tensor);
  if (!fact.constant || fact.effort > std::min(effort, effortLeft + maxLiteralElements))
    return {};
  // The plentiful small folds of a long model are free, or they would use up the allowance.
  if (fact.effort > maxLiteralElements)
    effortLeft = std::max<int64_t>(effortLeft - fact.effort, 0);
  return interpreter::evaluateConstant(tensor, INT64_MAX);
}

std::optional<Ratios> Facts::ratios(Value tensor) {
  constexpr int64_t maxElements = 1 << 16;
  if (DenseElementsAttr attribute =
          staticElements(tensor) <= maxElements ? constant(tensor) : nullptr)
    return ratiosOf(attribute);
  return of(tensor).elements;
}

std::optional<Shape> Facts::dims(Value tensor) {
  std::optional<Ratios> elements = ratios(tensor);
  if (!elements)
    return std::nullopt;
  Shape dims;
  for (const Ratio &element : *elements) {
    std::optional<Dim> whole = element.denominator == 1
                                   ? element.numerator
                                   : exactDiv(element.numerator, element.denominator);
    if (!whole)
      return std::nullopt;
    dims.push_back(*whole);
  }
  return dims;
}

std::optional<double> Facts::uniform(Value tensor) {
  Attribute value = splatValue(tensor);
  if (auto real = dyn_cast_or_null<FloatAttr>(value))
    return real.getValueAsDouble();
  if (auto integer = dyn_cast_or_null<IntegerAttr>(value))
    return integer.getValue().roundToDouble(integer.getType().isSignlessInteger() &&
                                            !integer.getType().isInteger(1));
  return std::nullopt;
}

Tensor Facts::simplify(Tensor tensor) {
  Builder &b = tensor.builder();
  if (staticElements(tensor) > maxLiteralElements || tensor.value().getDefiningOp<ConstantOp>())
    return tensor;
  if (DenseElementsAttr attribute = constant(tensor))
    return b.constant(attribute);
  std::optional<Shape> elements = dims(tensor);
  if (!elements || elements->empty())
    return tensor;
  if (llvm::all_of(*elements, std::mem_fn(&Dim::isStatic))) {
    auto numbers = llvm::map_to_vector(*elements, std::mem_fn(&Dim::constant));
    auto type = tensorType(tensor.shape(), b.getI64Type());
    return simplify(
        b.constant(DenseElementsAttr::get(type, ArrayRef(numbers))).convert(tensor.element()));
  }
  if (elements->size() == 1)
    return b.dim(elements->front()).convert(tensor.element()).reshape(tensor.shape());
  return tensor;
}

} // namespace gradc::importer
