#include "passes/graph/Probabilities.h"

#include "passes/graph/recompose/Matching.h"

#include <llvm/Support/SaveAndRestore.h>

using namespace mlir;

namespace gradc::graph {
namespace {

constexpr int maxDepth = 48;
constexpr double unbounded = std::numeric_limits<double>::infinity();

bool isFloat(Value value) { return isa<FloatType>(elementOf(value)); }

Value operandOf(Value value, UnaryKind kind) {
  auto op = value.getDefiningOp<UnaryOp>();
  return op && op.getKind() == kind ? op.getInput() : Value();
}

/// The axis that `axis` of a reshape's input becomes, unless it is split or merged.
std::optional<int64_t> axisAfter(ReshapeOp op, int64_t axis) {
  Shape from = shapeOf(op.getInput());
  Shape to = shapeOf(op);
  for (auto [candidate, extent] : llvm::enumerate(to))
    if (extent == from[axis] &&
        product(ShapeRef(to).take_front(candidate)) == product(ShapeRef(from).take_front(axis)))
      return candidate;
  return std::nullopt;
}

std::optional<int64_t> placeIn(AxesRef axes, int64_t axis) {
  const int64_t *found = llvm::find(axes, axis);
  return found == axes.end() ? std::nullopt : std::optional(found - axes.begin());
}

std::optional<int64_t> softmaxAxisOf(Value value, int depth) {
  Operation *op = value.getDefiningOp();
  if (auto softmax = dyn_cast_or_null<SoftmaxOp>(op))
    return softmax.getAxis();
  // An ensemble adds softmaxes up, and scales them.
  auto binary = dyn_cast_or_null<BinaryOp>(op);
  bool passes = isa_and_nonnull<ReduceOp, ConcatOp, BinaryOp>(op) || rearranges(op);
  if (!passes || depth == maxDepth)
    return std::nullopt;
  std::optional<int64_t> axis =
      softmaxAxisOf(op->getOperand(binary && constantOf(binary.getLhs()) ? 1 : 0), depth + 1);
  if (!axis)
    return std::nullopt;
  using Axis = std::optional<int64_t>;
  return TypeSwitch<Operation *, Axis>(op)
      .Case([&](ReshapeOp reshape) { return axisAfter(reshape, *axis); })
      .Case([&](TransposeOp transpose) { return placeIn(transpose.getPermutation(), *axis); })
      .Case([&](BroadcastOp broadcast) { return broadcast.getAxes()[*axis]; })
      .Case([&](GatherOp gather) {
        return gather.getAxes()[*axis] < 0 ? Axis() : gather.getAxes()[*axis];
      })
      .Case([&](ReduceOp reduce) {
        return placeIn(otherAxes(reduce.getAxes(), rankOf(reduce.getInput())), *axis);
      })
      .Default(axis);
}

std::optional<Magnitude> ofConstant(ConstantOp op) {
  auto values = cast<DenseElementsAttr>(op.getValue());
  Magnitude magnitude{.upper = 0, .hasExactLog = true};
  for (const APFloat &element : values.getValues<APFloat>()) {
    double number = element.convertToDouble();
    if (std::isnan(number) || number < 0 || number > 1)
      return std::nullopt;
    magnitude.upper = std::max(magnitude.upper, number);
    magnitude.hasExactLog &= number > 0;
    if (values.isSplat())
      break;
  }
  return magnitude;
}

/// The extent that a float tensor holds throughout, if it is one.
std::optional<Dim> countIn(Value value) {
  auto convert = beforeRearranging(value).getDefiningOp<ConvertOp>();
  auto dim = convert ? convert.getInput().getDefiningOp<DimOp>() : DimOp();
  return dim ? std::optional(dim.getValue().front()) : std::nullopt;
}

Dim termsOf(ReduceOp op) { return product(extentsAt(shapeOf(op.getInput()), op.getAxes())); }

/// Whether a tensor is among the terms that `total` adds up, or takes the largest of.
bool isPartOf(Value part, Value total) {
  auto isPart = [&](Value term) {
    Value plain = operandOf(term, UnaryKind::Abs);
    return beforeRearranging(plain ? plain : term) == beforeRearranging(part) ||
           (constantOf(term) && constantOf(term) == constantOf(part));
  };
  total = beforeRearranging(total);
  if (Value unguarded = guarded(total))
    total = beforeRearranging(unguarded);
  if (BinaryOp sum = producer(total, BinaryKind::Add))
    return llvm::any_of(sum->getOperands(), isPart);
  auto reduce = total.getDefiningOp<ReduceOp>();
  return reduce && llvm::is_contained({Combiner::Sum, Combiner::Max}, reduce.getKind()) &&
         isPart(reduce.getInput());
}

std::optional<Magnitude> inexact(std::optional<Magnitude> magnitude) {
  if (magnitude)
    magnitude->hasExactLog = magnitude->hasExactComplement = false;
  return magnitude;
}

} // namespace

bool rearranges(Operation *op) {
  return isa_and_nonnull<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, GatherOp, ConvertOp,
                         StopGradientOp>(op) &&
         isFloat(op->getOperand(0)) && isFloat(op->getResult(0));
}

Value beforeRearranging(Value value) {
  while (rearranges(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isSigmoid(Value value) {
  auto op = value.getDefiningOp<ActivationOp>();
  return op && op.getKind() == Activation::Sigmoid;
}

Value complemented(Value value) {
  if (BinaryOp difference = producer(value, BinaryKind::Sub))
    return constantOf(difference.getLhs()) == 1 ? difference.getRhs() : Value();
  if (BinaryOp sum = producer(value, BinaryKind::Add))
    for (unsigned side : {0, 1})
      if (constantOf(sum->getOperand(side)) == 1)
        return operandOf(sum->getOperand(1 - side), UnaryKind::Neg);
  return {};
}

Value guarded(Value value) {
  auto select = value.getDefiningOp<SelectOp>();
  auto test = select ? select.getCondition().getDefiningOp<CompareOp>() : CompareOp();
  bool guards = test && test.getKind() == Comparison::Eq && test.getLhs() == select.getOnFalse() &&
                constantOf(test.getRhs()) == 0 && constantOf(select.getOnTrue()) == 1;
  return guards ? select.getOnFalse() : Value();
}

std::optional<int64_t> softmaxAxisOf(Value value) { return softmaxAxisOf(value, 0); }

std::optional<Magnitude> Magnitudes::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  if (depth == maxDepth || !value.getDefiningOp() || !isFloat(value))
    return std::nullopt;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  std::optional<Magnitude> magnitude = derive(value);
  return known[value] = magnitude;
}

std::optional<Magnitude> Magnitudes::derive(Value value) {
  Operation *op = value.getDefiningOp();
  if (rearranges(op) || operandOf(value, UnaryKind::Abs))
    return of(op->getOperand(0));
  if (auto softmax = dyn_cast<SoftmaxOp>(op); softmax ? !softmax.getLog() : isSigmoid(value))
    return Magnitude{1, true, true, true};
  if (Value exponent = operandOf(value, UnaryKind::Exp)) {
    auto softmax = beforeRearranging(exponent).getDefiningOp<SoftmaxOp>();
    bool undoesLog = softmax && softmax.getLog();
    return Magnitude{undoesLog ? 1 : unbounded, undoesLog, true};
  }
  if (Value other = complemented(value)) {
    std::optional<Magnitude> p = of(other);
    if (!p || !p->isAtMostOne())
      return std::nullopt;
    return Magnitude{1, p->isSquashed, p->hasExactComplement, p->hasExactLog};
  }
  if (Value unguarded = guarded(value))
    return of(unguarded);

  auto ofYields = [&](Operation *owner) {
    unsigned index = cast<OpResult>(value).getResultNumber();
    return inexact(ofEither(llvm::map_to_vector(owner->getRegions(), [&](Region &region) {
      return region.front().back().getOperand(index);
    })));
  };
  return TypeSwitch<Operation *, std::optional<Magnitude>>(op)
      .Case(ofConstant)
      .Case([&](BinaryOp binary) { return ofBinary(binary); })
      .Case([&](ReduceOp reduce) { return ofReduction(reduce); })
      .Case([&](ConcatOp concat) { return ofEither(concat.getInputs()); })
      .Case([&](PadOp) { return inexact(ofEither(op->getOperands())); })
      .Case([&](SelectOp) { return inexact(ofEither(op->getOperands().drop_front())); })
      .Case<IfOp, LoopOp>(ofYields)
      .Case([&](WindowReduceOp pool) {
        std::optional<Magnitude> magnitude = inexact(of(pool.getInput()));
        if (magnitude && pool.getKind() == Combiner::Sum)
          magnitude->upper *= static_cast<double>(maxElements(Shape(pool.getWindow())));
        return magnitude;
      })
      .Default(std::nullopt);
}

std::optional<Magnitude> Magnitudes::ofEither(ValueRange values) {
  Magnitude all{0, false, true, true};
  for (Value value : values) {
    std::optional<Magnitude> one = of(value);
    if (!one)
      return std::nullopt;
    all = {std::max(all.upper, one->upper), all.isSquashed || one->isSquashed,
           all.hasExactLog && one->hasExactLog, all.hasExactComplement && one->hasExactComplement};
  }
  return all;
}

std::optional<Magnitude> Magnitudes::ofBinary(BinaryOp op) {
  if (op.getKind() == BinaryKind::Div)
    return ofQuotient(op.getLhs(), op.getRhs());
  if (op.getKind() == BinaryKind::Min || op.getKind() == BinaryKind::Max)
    return inexact(ofEither(op->getOperands()));
  if (op.getKind() != BinaryKind::Add && op.getKind() != BinaryKind::Mul)
    return std::nullopt;
  std::optional<Magnitude> a = of(op.getLhs());
  std::optional<Magnitude> b = a ? of(op.getRhs()) : std::nullopt;
  if (!a || !b)
    return std::nullopt;
  return Magnitude{op.getKind() == BinaryKind::Add ? a->upper + b->upper : a->upper * b->upper,
                   a->isSquashed || b->isSquashed, a->hasExactLog && b->hasExactLog};
}

std::optional<Magnitude> Magnitudes::ofQuotient(Value dividend, Value divisor) {
  std::optional<Magnitude> a = of(dividend);
  if (!a)
    return std::nullopt;
  if (std::optional<Magnitude> b = of(divisor); b && isPartOf(dividend, divisor))
    return Magnitude{1, true, a->hasExactLog && b->hasExactLog};
  std::optional<Dim> count = countIn(divisor);
  double least = count ? std::max<double>(static_cast<double>(count->lower()), 1)
                       : constantOf(divisor).value_or(0);
  if (std::isnan(least) || least < 1)
    return std::nullopt;
  auto sum = dividend.getDefiningOp<ReduceOp>();
  std::optional<Magnitude> term = sum && count == termsOf(sum) ? of(sum.getInput()) : std::nullopt;
  return Magnitude{term ? term->upper : a->upper / least, a->isSquashed, a->hasExactLog};
}

std::optional<Magnitude> Magnitudes::ofReduction(ReduceOp op) {
  std::optional<Magnitude> term = of(op.getInput());
  if (!term || op.getKind() == Combiner::Product)
    return term && term->isAtMostOne() ? inexact(term) : std::nullopt;
  term->hasExactComplement = false;
  if (op.getKind() != Combiner::Sum)
    return term;
  // The weights of a mixture add up to one.
  if (BinaryOp weighted = producer(op.getInput(), BinaryKind::Mul))
    for (Value factor : weighted->getOperands())
      if (std::optional<int64_t> axis = softmaxAxisOf(factor);
          axis && op.getAxes() == AxesRef(*axis) &&
          beforeRearranging(factor).getDefiningOp<SoftmaxOp>())
        return term;
  term->upper *= static_cast<double>(termsOf(op).upper());
  return term;
}

} // namespace gradc::graph
