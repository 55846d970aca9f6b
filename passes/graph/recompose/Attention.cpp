// Builds graph.attention from a match. Every tensor is brought to [batch, heads, rows, columns].
#include "passes/graph/Formulas.h"
#include "passes/graph/autodiff/Pullback.h"
#include "passes/graph/recompose/AttentionMatch.h"

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_RECOMPOSEATTENTION
#include "passes/graph/Passes.h.inc"

namespace {

using Kind = AttentionStep::Kind;

Tensor unshaped(Tensor x) {
  auto reshape = x.value().getDefiningOp<ReshapeOp>();
  return reshape ? x.builder()(reshape.getInput()) : x;
}

Axes swapLastTwo(int64_t rank) {
  Axes order = allAxes(rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

/// The newer exporter folds the heads into the batch just to transpose the keys. This gives the
/// keys before that, or null.
Tensor beforeFoldedTranspose(Tensor x) {
  auto reshape = x.value().getDefiningOp<ReshapeOp>();
  auto transpose = reshape ? reshape.getInput().getDefiningOp<TransposeOp>() : TransposeOp();
  if (!transpose || !keepsMatrices(reshape) ||
      transpose.getPermutation() != AxesRef(swapLastTwo(rankOf(transpose))))
    return {};
  return unshaped(x.builder()(transpose.getInput()))
      .reshape(extentsAt(x.shape(), swapLastTwo(x.rank())));
}

/// Keys or values with each run of equal heads as one head.
Tensor withoutRepeats(Tensor x) {
  Builder &b = x.builder();
  if (auto convert = x.value().getDefiningOp<ConvertOp>())
    return withoutRepeats(b(convert.getInput())).convert(x.element());
  auto spread = unshaped(x).value().getDefiningOp<BroadcastOp>();
  if (!spread)
    return x;
  Shape shape = shapeOf(spread);
  int64_t repeated = std::ssize(shape) - 3;
  if (repeated < 0 || llvm::is_contained(spread.getAxes(), repeated) ||
      ShapeRef(shape).take_back(2) != ShapeRef(x.shape()).take_back(2))
    return x;
  std::optional<Dim> groups = exactDiv(x.extent(1), shape[repeated]);
  if (!groups || !exactDiv(x.extent(1), *groups))
    return x;
  shape.erase(shape.begin() + repeated);
  Axes axes(spread.getAxes());
  for (int64_t &axis : axes)
    axis -= axis > repeated ? 1 : 0;
  Tensor distinct = b(spread.getInput()).broadcast(shape, axes);
  return distinct.reshape({x.extent(0), *groups, x.extent(2), x.extent(3)});
}

class AttentionBuilder {
public:
  explicit AttentionBuilder(AttentionMatch &match)
      : match(match), last(match.weights.product),
        b(FusedLoc::get(last.getContext(),
                        {match.softmax.getLoc(), match.query.product.getLoc(), last.getLoc()}),
          last),
        shape(chooseShape()), element(chooseElement()), bias(b.splat(shape, 0, element)),
        allowed(b.splat(shape, 1, b.getI1Type())), fill(bias), keep(bias.filled(1)) {}

  void build() {
    for (const AttentionStep &step : match.before)
      applyToScores(step);
    for (const AttentionStep &step : match.after)
      applyToWeights(step);

    Shape scores = shapeOf(match.query.product);
    int64_t rank = std::ssize(scores);
    Tensor query = operand(match.query, scores, otherAxes(rank - 1, rank + 1), &scale);
    Tensor key = operand(match.query.other(), scores, otherAxes(rank - 2, rank + 1), &scale);

    // The loops of the last product are numbered by its result, whose axes may be in any order.
    Axes leading(match.weights.loops().drop_back(2));
    int64_t row = match.weights.loops()[leading.size()];
    int64_t width = otherAxes(match.weights.loops().drop_back(), rankOf(last)).front();
    auto loopsEndingIn = [&](int64_t first) {
      Axes loops = leading;
      loops.append({first, width});
      return loops;
    };
    Tensor value = operand(match.weights.other(), shapeOf(match.weights.value()),
                           loopsEndingIn(rankOf(last)), nullptr);

    Tensor distinctKey = withoutRepeats(key);
    Tensor distinctValue = withoutRepeats(value);
    if (distinctKey.extent(1) == distinctValue.extent(1))
      std::tie(key, value) = std::pair(distinctKey, distinctValue);

    Tensor result = b.make<AttentionOp>({shape[0], shape[1], shape[2], value.extent(3)}, element,
                                        query, key, value, bias, allowed, fill, keep, ValueRange(),
                                        APFloat(scale), guarded);
    Axes order = loopsEndingIn(row);
    result = result.convert(elementOf(last)).reshape(extentsAt(shapeOf(last), order));
    last.replaceAllUsesWith(result.transpose(inversePermutation(order)).value());
  }

private:
  /// Prefers a form in which the heads are an axis of their own, since masks are only views there.
  Shape chooseShape() {
    SmallVector<Value> forms = {match.softmax, match.query.product, match.weights.value()};
    for (const AttentionStep &step : match.before)
      forms.push_back(step.op->getResult(0));
    if (auto folded = match.query.value().getDefiningOp<ReshapeOp>();
        folded && keepsMatrices(folded) && llvm::is_sorted(match.query.loops()))
      forms.push_back(folded.getInput());
    auto unfolded = llvm::find_if(forms, [](Value form) { return rankOf(form) == 4; });
    Shape form = shapeOf(unfolded == forms.end() ? forms.front() : *unfolded);
    ShapeRef leading = ShapeRef(form).drop_back(2);
    Shape scores = shapeOf(match.softmax);
    return {leading.empty() ? 1 : product(leading.drop_back()), product(leading.take_back(1)),
            scores[scores.size() - 2], scores.back()};
  }

  /// One type that holds all those that the model computes in.
  Type chooseElement() {
    SmallVector<Type> types = {elementOf(match.query.product), elementOf(match.softmax),
                               elementOf(last)};
    if (llvm::all_equal(types))
      return types.front();
    return llvm::is_contained(types, b.getF64Type()) ? Type(b.getF64Type()) : b.getF32Type();
  }

  Tensor term(Value x) { return unshaped(b(x)).reshape(shape).convert(element); }

  /// Where a select lets the scores or weights pass.
  Tensor passes(const AttentionStep &step) {
    Tensor condition = unshaped(b(step.op->getOperand(0))).reshape(shape);
    return step.passing == 1 ? condition : ~condition;
  }

  void applyToScores(const AttentionStep &step) {
    Value result = step.op->getResult(0);
    if (step.kind == Kind::Scale) {
      double factor = asScaled(result)->factor; // NOLINT(bugprone-unchecked-optional-access)
      scale *= factor;
      bias = constantOf(bias) == 0 ? bias : bias * factor;
      fill = masked ? fill * factor : fill;
    } else if (step.kind == Kind::Bias) {
      Tensor added = producer(result, BinaryKind::Sub) ? -term(step.other()) : term(step.other());
      bias = bias + added;
      fill = masked ? fill + added : fill;
    } else if (step.kind == Kind::Mask) {
      allowed = allowed & passes(step);
      fill = masked ? select(passes(step), fill, term(step.other())) : term(step.other());
      masked = true;
    }
  }

  void applyToWeights(const AttentionStep &step) {
    if (step.kind == Kind::Scale) // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
      keep = keep * asScaled(step.op->getResult(0))->factor;
    else if (step.kind == Kind::Weight)
      keep = keep * term(step.other());
    else if (step.kind == Kind::Mask)
      keep = select(passes(step), keep, 0);
    else if (step.kind == Kind::Guard)
      guarded = true;
  }

  /// A factor with its axes in the order of `loops`. The leading ones have the extents of `scores`.
  /// A constant that it was multiplied by goes into `absorbed`, unless that is null.
  Tensor operand(Factor factor, ShapeRef scores, AxesRef loops, double *absorbed) {
    Tensor x = b(factor.value());
    Axes places = llvm::map_to_vector<6>(
        factor.loops(), [&](int64_t loop) { return llvm::find(loops, loop) - loops.begin(); });
    if (std::optional<Scaled> scaled = asScaled(x); scaled && absorbed) {
      *absorbed *= scaled->factor;
      x = b(scaled->input);
    }
    if (Tensor earlier = beforeFoldedTranspose(x)) {
      x = earlier;
      std::swap(places[x.rank() - 2], places.back());
    }
    Axes order = allAxes(x.rank());
    llvm::sort(order, [&](int64_t i, int64_t j) { return places[i] < places[j]; });
    llvm::sort(places);
    x = x.transpose(order);
    Shape matrix{x.extent(x.rank() - 2), x.extent(x.rank() - 1)};
    Shape full(scores.drop_back(2));
    full.append(matrix);
    return unshaped(x.broadcast(full, places))
        .reshape({shape[0], shape[1], matrix[0], matrix[1]})
        .convert(element);
  }

  AttentionMatch &match;
  ContractOp last;
  Builder b;
  Shape shape;
  Type element;
  Tensor bias, allowed, fill, keep;
  double scale = 1;
  bool masked = false;
  bool guarded = false;
};

struct RecomposeAttention : impl::RecomposeAttentionBase<RecomposeAttention> {
  void runOnOperation() override {
    ForwardPass forward;
    markActive(forward, differentiableReads(getOperation()));
    // All are matched first, since the values that a rewrite makes are not marked as active.
    std::vector<AttentionMatch> matches;
    getOperation().walk([&](SoftmaxOp softmax) {
      if (std::optional<AttentionMatch> match = matchAttention(softmax, forward.active))
        matches.push_back(*match);
    });
    for (AttentionMatch &match : matches)
      if (failed(reportErrors(match.softmax, [&] { AttentionBuilder(match).build(); })))
        return signalPassFailure();
  }
};

} // namespace
} // namespace gradc::graph
