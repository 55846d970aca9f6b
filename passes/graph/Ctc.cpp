#include "passes/graph/Ctc.h"

#include "passes/graph/Formulas.h"

using namespace mlir;

namespace gradc::graph {
namespace {

/// The logarithm of 0. It is finite, so that no gradient is NaN.
constexpr double never = -1e30;

Tensor logOfSum(ArrayRef<Tensor> logs) {
  Tensor largest = logs.front();
  for (Tensor term : logs.drop_front())
    largest = maximum(largest, term);
  largest = largest.stopGradient();
  Tensor sum = exp(logs.front() - largest);
  for (Tensor term : logs.drop_front())
    sum = sum + exp(term - largest);
  return largest + log(sum);
}

/// An expression of one named dimension, at each of `values`. Null if it has another.
Tensor valueAt(const Dim &dim, const Dim &symbol, Tensor values) {
  auto number = [&](int64_t value) {
    return values.builder().integer(value, values.element()).broadcastTo(values.shape());
  };
  auto atomAt = [&](const DimAtom &atom) -> Tensor {
    if (atom.kind == DimAtom::Kind::Symbol)
      return atom.name == symbol.asSymbol()->name ? values : Tensor();
    Tensor a = valueAt(atom.lhs, symbol, values);
    Tensor b = valueAt(atom.rhs, symbol, values);
    if (!a || !b)
      return {};
    if (atom.kind == DimAtom::Kind::Min || atom.kind == DimAtom::Kind::Max)
      return atom.kind == DimAtom::Kind::Min ? minimum(a, b) : maximum(a, b);
    Tensor rest = binary(BinaryKind::Rem, binary(BinaryKind::Rem, a, b) + b, b);
    return atom.kind == DimAtom::Kind::Mod ? rest : (a - rest) / b;
  };
  Tensor sum = number(dim.constant());
  for (const DimTerm &term : dim.terms()) {
    Tensor product = number(term.coefficient);
    for (const auto &atom : term.factors) {
      Tensor factor = atomAt(*atom);
      if (!factor)
        return {};
      product = product * factor;
    }
    sum = sum + product;
  }
  return sum;
}

} // namespace

Tensor framesUnder(Tensor mask, const Dim &frames) {
  Builder &b = mask.builder();
  Dim positions = mask.extent(1);
  Tensor counts = mask.convert(b.getI1Type()).convert(b.getI64Type()).sum(1);
  if (positions == frames)
    return counts;
  Tensor own = positions.asSymbol() ? valueAt(frames, positions, counts) : Tensor();
  return own ? maximum(own, 0) : own;
}

// An alignment walks through the states: a blank, the first label, a blank, the second, and so on.
CtcTerms ctc(Tensor logits, Tensor frameCounts, Tensor labels, Tensor counted) {
  Builder &b = logits.builder();
  Dim frames = logits.extent(1);
  Shape states = {labels.extent(0), 2 * labels.extent(1) + 1};
  Tensor labelCounts = counted.convert(labels.element()).sum(1);
  Tensor order = (~counted).convert(b.getI8Type()).sortIndices(1, /*descending=*/false);
  Tensor target = select(counted, labels, 0).gather(labels.shape(), order, {0, -1});
  Tensor state = b.iota(states, 1);
  Tensor isLabel = equal(binary(BinaryKind::Rem, state, 2), 1);
  Tensor symbols = select(isLabel, target.gather(states, state / 2, {0, -1}), 0);
  // Only the blank between two different labels may be left out.
  Tensor maySkip = isLabel & notEqual(symbols, symbols.gather(states, state - 2, {0, -1}));

  Shape all = {frames, states[0], states[1]};
  Tensor emitted = softmax(logits, 2, /*logarithm=*/true)
                       .gather(all, symbols.broadcast(all, {1, 2}), {1, 0, -1});
  Tensor nothing = b.scalar(never, logits.element());
  auto advance = [&](ArrayRef<Tensor> carried, ArrayRef<Tensor> frame) -> Tensors {
    auto from = [&](int64_t distance) {
      return carried[0].padOrCrop(states, {0, distance}, nothing);
    };
    Tensor next =
        logOfSum({carried[0], from(1), select(maySkip, from(2), never)}) + maximum(frame[0], never);
    return {select((frame[1] < frameCounts).broadcast(states, 0), next, carried[0])};
  };
  Tensor start = select(equal(state, 0), 0, nothing.broadcastTo(states));
  Tensor reached = b.loop(frames, start, {emitted, b.iota({frames}, 0)}, advance)[0];

  Tensor lastBlank = (labelCounts * 2).broadcast(states, 0);
  SoftmaxTerms ends(select(equal(state, lastBlank) | equal(state, lastBlank - 1), reached, never),
                    1);
  Tensor isImpossible = ends.largest < never / 2;
  return {select(isImpossible, 0, -(ends.largest + log(ends.sum))), isImpossible, labelCounts};
}

} // namespace gradc::graph
