// Evaluates graph ops on small tensors of expressions over named dimensions.
#include "compiler/import/translate/Facts.h"

using namespace mlir;

namespace gradc::importer {
namespace {

using Result = std::optional<Ratio>;

/// Whether floating point holds it without rounding. A quotient that is rounded once still has the
/// right floor and ceiling, but nothing else may be computed from it.
bool isDyadic(const Ratio &x) {
  return x.denominator.isStatic() && llvm::isPowerOf2_64(x.denominator.constant());
}

bool fits(const Ratio &x, Type element) {
  if (auto real = dyn_cast<FloatType>(element)) {
    int64_t limit = int64_t{1} << real.getFPMantissaWidth();
    return x.numerator.lower() >= -limit && x.numerator.upper() <= limit &&
           x.denominator.upper() <= limit;
  }
  unsigned bits = element.getIntOrFloatBitWidth();
  if (element.isUnsignedInteger() || bits == 1)
    return x.numerator.lower() >= 0 && llvm::isUIntN(bits, x.numerator.upper());
  return llvm::isIntN(bits, x.numerator.lower()) && llvm::isIntN(bits, x.numerator.upper());
}

Dim truncate(const Dim &a, const Dim &positive) {
  return floorDiv(max(a, 0), positive) - floorDiv(max(-a, 0), positive);
}

Dim isPositive(const Dim &x) { return min(max(x, 0), 1); }
Dim isNonZero(const Dim &x) { return min(max(x, -x), 1); }

Result unaryOf(UnaryKind kind, const Ratio &x, Type element) {
  const auto &[n, d] = x;
  switch (kind) {
  case UnaryKind::Neg:
    return Ratio{-n, d};
  case UnaryKind::Abs:
    return Ratio{max(n, -n), d};
  case UnaryKind::Floor:
    return Ratio{floorDiv(n, d)};
  case UnaryKind::Ceil:
    return Ratio{ceilDiv(n, d)};
  case UnaryKind::Not:
    return Ratio{element.isInteger(1) ? 1 - n : -1 - n};
  default:
    return std::nullopt;
  }
}

/// An extent times a rounded fraction, if that has the right floor and ceiling at every size.
Result scaledByFraction(const Ratio &extent, const Ratio &fraction, Type element) {
  const Dim &size = extent.numerator;
  if (extent.denominator != 1 || !fraction.numerator.isStatic() ||
      !fraction.denominator.isStatic() || size.lower() < 0 || size.upper() > 1 << 14 ||
      !(element.isF32() || element.isF64()))
    return std::nullopt;
  auto rounded = [&](double x) { return element.isF32() ? static_cast<float>(x) : x; };
  auto numerator = static_cast<double>(fraction.numerator.constant());
  auto denominator = static_cast<double>(fraction.denominator.constant());
  for (int64_t i = size.lower(); i <= size.upper(); ++i) {
    double product = rounded(static_cast<double>(i) * rounded(numerator / denominator));
    double exact = static_cast<double>(i) * numerator / denominator;
    if (std::floor(product) != std::floor(exact) || std::ceil(product) != std::ceil(exact))
      return std::nullopt;
  }
  return Ratio{size * fraction.numerator, fraction.denominator};
}

Result binaryOf(BinaryKind kind, const Ratio &x, const Ratio &y, Type element) {
  if (kind == BinaryKind::Mul && isDyadic(x) != isDyadic(y))
    return isDyadic(x) ? scaledByFraction(x, y, element) : scaledByFraction(y, x, element);
  if (!isDyadic(x) || !isDyadic(y))
    return std::nullopt;
  Dim d = max(x.denominator, y.denominator);
  Dim a = x.numerator * floorDiv(d, x.denominator);
  Dim b = y.numerator * floorDiv(d, y.denominator);
  if (element.isInteger(1) && (kind == BinaryKind::And || kind == BinaryKind::Or))
    kind = kind == BinaryKind::And ? BinaryKind::Min : BinaryKind::Max;
  switch (kind) {
  case BinaryKind::Add:
    return Ratio{a + b, d};
  case BinaryKind::Sub:
    return Ratio{a - b, d};
  case BinaryKind::Mul:
    return Ratio{x.numerator * y.numerator, x.denominator * y.denominator};
  case BinaryKind::Min:
    return Ratio{min(a, b), d};
  case BinaryKind::Max:
    return Ratio{max(a, b), d};
  case BinaryKind::Pow:
    return b == 2 * d ? Result(Ratio{a * a, d * d}) : std::nullopt;
  case BinaryKind::Div:
  case BinaryKind::Rem:
    break;
  default:
    return std::nullopt;
  }
  if (b.lower() <= 0 && b.upper() >= 0)
    return std::nullopt;
  int64_t sign = b.lower() > 0 ? 1 : -1;
  if (kind == BinaryKind::Rem)
    return Ratio{mod(max(a, 0), sign * b) - mod(max(-a, 0), sign * b), d};
  if (std::optional<Dim> quotient = exactDiv(a, b))
    return Ratio{*quotient};
  return element.isInteger() ? Ratio{truncate(sign * a, sign * b)} : Ratio{sign * a, sign * b};
}

Result compareOf(Comparison kind, const Ratio &x, const Ratio &y) {
  if (!isDyadic(x) || !isDyadic(y))
    return std::nullopt;
  Dim gap = x.numerator * y.denominator - y.numerator * x.denominator;
  using enum Comparison;
  Dim holds =
      kind == Eq || kind == Ne ? isNonZero(gap) : isPositive(kind == Gt || kind == Le ? gap : -gap);
  return Ratio{kind == Ne || kind == Gt || kind == Lt ? holds : 1 - holds};
}

Result elementwise(Operation *op, ArrayRef<Ratio> x) {
  Type element = elementOf(op->getResult(0));
  if (auto unary = dyn_cast<UnaryOp>(op))
    return unaryOf(unary.getKind(), x[0], element);
  if (auto binary = dyn_cast<BinaryOp>(op))
    return binaryOf(binary.getKind(), x[0], x[1], element);
  if (auto comparison = dyn_cast<CompareOp>(op))
    return compareOf(comparison.getKind(), x[0], x[1]);
  if (isa<SelectOp>(op)) {
    const Dim &chosen = x[0].numerator;
    if (chosen.isStatic())
      return x[chosen == 1 ? 1 : 2];
    if (x[1].denominator != x[2].denominator)
      return std::nullopt;
    return Ratio{x[2].numerator + chosen * (x[1].numerator - x[2].numerator), x[1].denominator};
  }
  if (element.isInteger(1))
    return Ratio{isNonZero(x[0].numerator)};
  if (element.isInteger() && x[0].denominator != 1)
    return Ratio{truncate(x[0].numerator, x[0].denominator)};
  // In another type, a rounded fraction is no longer the nearest to its value.
  return x[0].numerator.isStatic() && x[0].denominator.isStatic() && !isDyadic(x[0]) ? Result()
                                                                                     : x[0];
}

AxesRef extentsOf(Value tensor) { return cast<RankedTensorType>(tensor.getType()).getShape(); }

Axes indexAt(int64_t position, AxesRef extents) {
  Axes index(extents.size());
  for (auto [i, extent] : llvm::zip(llvm::reverse(index), llvm::reverse(extents))) {
    i = position % extent;
    position /= extent;
  }
  return index;
}

Result elementAt(const Ratios &elements, AxesRef extents, AxesRef index) {
  int64_t position = 0;
  for (auto [i, extent] : llvm::zip(index, extents)) {
    if (i < 0 || i >= extent)
      return std::nullopt;
    position = position * extent + i;
  }
  return elements[position];
}

Result reduceOf(ReduceOp op, const Ratios &elements, AxesRef index) {
  static constexpr BinaryKind kinds[] = {BinaryKind::Add, BinaryKind::Mul, BinaryKind::Min,
                                         BinaryKind::Max};
  Axes kept = otherAxes(op.getAxes(), rankOf(op.getInput()));
  Result total;
  for (auto [position, element] : llvm::enumerate(elements)) {
    Axes from = indexAt(static_cast<int64_t>(position), extentsOf(op.getInput()));
    if (!llvm::equal(index, llvm::map_range(kept, [&](int64_t axis) { return from[axis]; })))
      continue;
    total = total ? binaryOf(kinds[static_cast<int>(op.getKind())], *total, element, elementOf(op))
                  : element;
    if (!total)
      break;
  }
  return total;
}

Result resultElement(Operation *op, ArrayRef<Ratios> operands, int64_t position) {
  if (auto dim = dyn_cast<DimOp>(op))
    return Ratio{dim.getValue()[0]};
  if (isa<ReshapeOp, StopGradientOp>(op))
    return operands[0][position];
  if (isa<UnaryOp, BinaryOp, CompareOp, SelectOp, ConvertOp>(op))
    return elementwise(op, llvm::map_to_vector(operands, [&](auto &all) { return all[position]; }));

  Axes index = indexAt(position, extentsOf(op->getResult(0)));
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return reduceOf(reduce, operands[0], index);
  if (auto concat = dyn_cast<ConcatOp>(op)) {
    size_t part = 0;
    for (; index[concat.getAxis()] >= extentsOf(op->getOperand(part))[concat.getAxis()]; ++part)
      index[concat.getAxis()] -= extentsOf(op->getOperand(part))[concat.getAxis()];
    return elementAt(operands[part], extentsOf(op->getOperand(part)), index);
  }

  Shape from;
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    for (int64_t axis : broadcast.getAxes())
      from.push_back(index[axis]);
  } else if (auto transpose = dyn_cast<TransposeOp>(op)) {
    for (int64_t axis : inversePermutation(transpose.getPermutation()))
      from.push_back(index[axis]);
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    for (auto [i, start, step] : llvm::zip(index, slice.getStarts(), slice.getSteps()))
      from.push_back(start + Dim(i) * step);
  } else if (auto gather = dyn_cast<GatherOp>(op)) {
    size_t next = 1;
    for (int64_t axis : gather.getAxes())
      from.push_back(axis < 0 ? operands[next++][position].numerator : Dim(index[axis]));
  } else {
    return std::nullopt;
  }
  if (!llvm::all_of(from, std::mem_fn(&Dim::isStatic)))
    return std::nullopt;
  return elementAt(operands[0], extentsOf(op->getOperand(0)),
                   llvm::map_to_vector(from, std::mem_fn(&Dim::constant)));
}

Interval hull(ArrayRef<Interval> parts) {
  Interval all = parts.front();
  for (const Interval &part : parts.drop_front())
    all = {min(all.lower, part.lower), max(all.upper, part.upper)};
  return all;
}

Interval boundsOfConstant(DenseElementsAttr values) {
  if (values.empty() || values.getElementType().isUnsignedInteger())
    return {};
  int64_t lower = INT64_MAX;
  int64_t upper = INT64_MIN;
  for (const APInt &value : values.getValues<APInt>()) {
    lower = std::min(lower, value.getSExtValue());
    upper = std::max(upper, value.getSExtValue());
    if (values.isSplat())
      break;
  }
  return {lower, upper};
}

Interval boundsOfBinary(BinaryKind kind, const Interval &a, const Interval &b) {
  if (kind == BinaryKind::Min)
    return {min(a.lower, b.lower), min(a.upper, b.upper)};
  if (kind == BinaryKind::Max)
    return {max(a.lower, b.lower), max(a.upper, b.upper)};
  for (const Interval &operand : {a, b})
    if (operand.lower == INT64_MIN || operand.upper == INT64_MAX)
      return {};
  if (kind == BinaryKind::Add)
    return {a.lower + b.lower, a.upper + b.upper};
  if (kind == BinaryKind::Sub)
    return {a.lower - b.upper, a.upper - b.lower};
  if (a.lower.lower() < 0 || b.lower.lower() < 0)
    return {};
  if (kind == BinaryKind::Mul)
    return {a.lower * b.lower, a.upper * b.upper};
  if (kind == BinaryKind::Div && b.lower.lower() > 0)
    return {0, floorDiv(a.upper, b.lower)};
  return kind == BinaryKind::Rem ? Interval{0, max(b.upper - 1, 0)} : Interval{};
}

Interval unwrappedBounds(Operation *op, ArrayRef<Interval> operands) {
  Value result = op->getResult(0);
  if (auto constant = dyn_cast<ConstantOp>(op))
    return boundsOfConstant(cast<DenseElementsAttr>(constant.getValue()));
  if (auto iota = dyn_cast<IotaOp>(op))
    return {0, shapeOf(result)[iota.getAxis()] - 1};
  if (auto sort = dyn_cast<SortOp>(op))
    return {0, shapeOf(result)[sort.getAxis()] - 1};
  if (auto binary = dyn_cast<BinaryOp>(op))
    return boundsOfBinary(binary.getKind(), operands[0], operands[1]);
  if (isa<ConvertOp>(op) && elementOf(op->getOperand(0)).isInteger(1))
    return {0, 1};
  // A sum of these counts places, and cannot wrap in 64 bits.
  if (auto sum = dyn_cast<ReduceOp>(op); sum && sum.getKind() == Combiner::Sum &&
                                         elementOf(result).isInteger(64) &&
                                         operands[0].within(0, 1))
    return {0, product(extentsAt(shapeOf(sum.getInput()), sum.getAxes()))};
  if (isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, GatherOp, ConvertOp>(op))
    return operands[0];
  if (isa<ConcatOp, PadOp, SelectOp>(op))
    return hull(operands.drop_front(isa<SelectOp>(op) ? 1 : 0));
  return {};
}

} // namespace

bool Interval::within(const Dim &first, const Dim &last) const {
  return min(lower, first) == first && max(upper, last) == last;
}

std::optional<Ratios> evaluateSymbolically(Operation *op, ArrayRef<Ratios> operands) {
  Ratios elements;
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  for (int64_t position = 0; position < type.getNumElements(); ++position) {
    Result element = resultElement(op, operands, position);
    if (!element || !fits(*element, type.getElementType()))
      return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

Interval boundsOfResult(Operation *op, ArrayRef<Interval> operands) {
  Type element = elementOf(op->getResult(0));
  if (element.isInteger(1))
    return {0, 1};
  if (element.isUnsignedInteger())
    return {};
  Interval bounds = unwrappedBounds(op, operands);
  // A minimum or maximum cannot wrap, and bounds a value from one side.
  auto binary = dyn_cast<BinaryOp>(op);
  bool clamps =
      binary && (binary.getKind() == BinaryKind::Min || binary.getKind() == BinaryKind::Max);
  bool narrows = isa<ConvertOp, IotaOp>(op) || (binary && !clamps);
  return !narrows || (fits({bounds.lower}, element) && fits({bounds.upper}, element)) ? bounds
                                                                                      : Interval{};
}

} // namespace gradc::importer
