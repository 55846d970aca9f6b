#include "passes/graph/Logarithms.h"

#include "passes/graph/Formulas.h"

#include <numbers>

using namespace mlir;

namespace gradc::graph {
namespace {

using Limits = std::numeric_limits<float>;

Tensor finiteLog(Tensor x) { return log(maximum(x, Limits::min())); }

/// What to subtract from logarithms before their exponentials, given the largest.
Tensor shiftFor(Tensor largest) { return maximum(largest, Limits::lowest()).stopGradient(); }

Tensor logSumExp(Tensor x, AxesRef axes) {
  Tensor shift = shiftFor(x.reduce(Combiner::Max, axes));
  return log(exp(x - shift.unreduce(x.shape(), axes)).sum(axes)) + shift;
}

Tensor logAddExp(Tensor x, Tensor y) {
  Tensor shift = shiftFor(maximum(x, y));
  return log(exp(x - shift) + exp(y - shift)) + shift;
}

/// Only a probability above a half can round to 1, and its complement is the sum of the others.
Tensor logComplementOfSoftmax(Tensor x, int64_t axis) {
  Tensor logs = softmax(x, axis, /*logarithm=*/true);
  Tensor leads = logs > -std::numbers::ln2 / 2;
  Tensor others = select(leads, Limits::lowest(), logs);
  return select(leads, logSumExp(others, axis).unreduce(x.shape(), axis),
                unary(UnaryKind::Log1p, -exp(others)));
}

} // namespace

Tensor rearrangedLike(Builder &b, Value value, function_ref<Tensor(Value)> replace) {
  SmallVector<Operation *> chain;
  for (; rearranges(value.getDefiningOp()); value = chain.back()->getOperand(0))
    chain.push_back(value.getDefiningOp());
  Tensor result = widened(replace(value));
  for (Operation *op : llvm::reverse(chain)) {
    if (isa<ConvertOp>(op)) {
      result = result.convert(workingType(elementOf(op->getResult(0))));
      continue;
    }
    Operation *copy = b.clone(*op);
    copy->setOperand(0, result);
    copy->getResult(0).setType(tensorType(shapeOf(op->getResult(0)), result.element()));
    result = b(copy->getResult(0));
  }
  return result;
}

Tensor Logarithms::of(Value probability) {
  std::optional<Magnitude> magnitude = magnitudes.of(probability);
  if (!magnitude || !magnitude->hasExactLog)
    return finiteLog(widened(b(probability)));
  if (!built.contains(probability)) {
    Tensor result = rearrangedLike(b, probability, [&](Value source) { return exactly(source); });
    built[probability] = result;
  }
  return built[probability];
}

Tensor Logarithms::exactly(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa<ConstantOp>(op))
    return log(widened(b(value)));
  if (Value other = complemented(value))
    return ofComplement(other);
  if (Value unguarded = guarded(value))
    return of(unguarded);
  Value first = op->getOperand(0);
  if (isSigmoid(value))
    return -activation(Activation::Softplus, -widened(b(first)));
  if (auto typed = dyn_cast<SoftmaxOp>(op))
    return softmax(widened(b(first)), static_cast<int64_t>(typed.getAxis()), /*logarithm=*/true);
  if (auto typed = dyn_cast<UnaryOp>(op))
    return typed.getKind() == UnaryKind::Exp ? b(first) : of(first);
  if (auto typed = dyn_cast<ConcatOp>(op))
    return concat(llvm::map_to_vector(typed.getInputs(), [&](Value part) { return of(part); }),
                  static_cast<int64_t>(typed.getAxis()));
  Tensor x = of(first);
  if (auto typed = dyn_cast<ReduceOp>(op))
    return typed.getKind() == Combiner::Sum ? logSumExp(x, typed.getAxes())
                                            : x.reduce(typed.getKind(), typed.getAxes());
  Tensor y = of(op->getOperand(1));
  BinaryKind kind = cast<BinaryOp>(op).getKind();
  if (kind == BinaryKind::Add)
    return logAddExp(x, y);
  return kind == BinaryKind::Mul ? x + y : x - y;
}

Tensor Logarithms::ofComplement(Value probability) {
  std::optional<Magnitude> magnitude = magnitudes.of(probability);
  if (!magnitude || !magnitude->hasExactComplement)
    return finiteLog(1 - widened(b(probability)));
  return rearrangedLike(b, probability, [&](Value source) {
    Operation *op = source.getDefiningOp();
    if (Value other = complemented(source))
      return of(other);
    if (Value unguarded = guarded(source))
      return ofComplement(unguarded);
    if (isSigmoid(source))
      return -activation(Activation::Softplus, widened(b(op->getOperand(0))));
    if (auto typed = dyn_cast<SoftmaxOp>(op))
      return logComplementOfSoftmax(widened(b(typed.getInput())),
                                    static_cast<int64_t>(typed.getAxis()));
    Tensors parts =
        llvm::map_to_vector(op->getOperands(), [&](Value part) { return ofComplement(part); });
    // What is left is a concatenation, or the absolute value of what has no sign.
    auto typed = dyn_cast<ConcatOp>(op);
    return typed ? concat(parts, static_cast<int64_t>(typed.getAxis())) : parts.front();
  });
}

} // namespace gradc::graph
