#include "passes/plan/fusion/OverlapAdd.h"

#include "dialects/graph/Builder.h"

using namespace mlir;
using gradc::graph::BinaryKind;
using gradc::graph::Comparison;
using gradc::graph::shapeOf;

namespace gradc::plan {
namespace {

constexpr int64_t mostTerms = 64;

/// A window and a tap along one axis, both in range, and whether they land on this element.
struct Source {
  Expr window, tap, lands;
};

class Collector {
public:
  explicit Collector(graph::OverlapAddOp op)
      : op(op), loops(shapeOf(op.getInput())), rank(graph::rankOf(op)),
        leading(rank - std::ssize(op.getStrides())) {}

  /// One for each tap or for each window that may reach an element, whichever are fewer.
  int64_t sourceCount(size_t i) { return std::min(tapsOf(i), reachOf(i)); }

  Source source(size_t i, int64_t number) {
    using enum BinaryKind;
    Affine along{0, Shape(rank)};
    along.strides[leading + i] = 1;
    Expr place = indexExpr(op.getContext(), along);
    Expr stride = constant(op.getStrides()[i]);
    Expr dilation = constant(op.getDilations()[i]);
    Expr tap = constant(number);
    Expr window = binaryExpr(Div, binaryExpr(Sub, place, binaryExpr(Mul, tap, dilation)), stride);
    if (reachOf(i) < tapsOf(i)) {
      window = binaryExpr(Sub, binaryExpr(Div, place, stride), constant(number));
      tap = binaryExpr(Div, binaryExpr(Sub, place, binaryExpr(Mul, window, stride)), dilation);
    }
    Source inRange{clamped(window, loops[leading + i]), clamped(tap, loops[rank + i])};
    Expr reached =
        binaryExpr(Add, binaryExpr(Mul, window, stride), binaryExpr(Mul, inRange.tap, dilation));
    inRange.lands = binaryExpr(And, compareExpr(Comparison::Eq, reached, place),
                               compareExpr(Comparison::Eq, window, inRange.window));
    return inRange;
  }

  /// `windows` with the sources in place of its trailing loops.
  Expr at(const Expr &windows, ArrayRef<Source> sources) {
    DenseMap<const ExprNode *, Expr> copies;
    walk(windows, [&](const ExprNode &node) {
      ExprNode copy = node;
      for (Expr &operand : copy.operands)
        operand = copies.lookup(operand.get());
      Expr offset = copy.hasPlace() ? takeOffset(copy.place, sources) : nullptr;
      if (offset && copy.buffer) {
        copy.kind = ExprNode::Kind::Gather;
        copy.operands = {
            copy.operands.empty() ? offset : binaryExpr(BinaryKind::Add, copy.operands[0], offset)};
        offset = nullptr;
      }
      Expr result = makeExpr(std::move(copy));
      copies[&node] = offset ? binaryExpr(BinaryKind::Add, result, offset) : result;
    });
    return copies.lookup(windows.get());
  }

private:
  int64_t tapsOf(size_t i) const { return loops[rank + i].upper(); }
  int64_t reachOf(size_t i) {
    return llvm::divideCeilSigned(((tapsOf(i) - 1) * op.getDilations()[i]) + 1, op.getStrides()[i]);
  }

  Expr constant(const Dim &value) { return indexExpr(op.getContext(), {value, Shape(rank)}); }
  Expr clamped(const Expr &index, const Dim &extent) {
    return binaryExpr(BinaryKind::Max, binaryExpr(BinaryKind::Min, index, constant(extent - 1)),
                      constant(0));
  }

  /// Leaves `place` with the leading loops, and returns what the others added, or null.
  Expr takeOffset(Affine &place, ArrayRef<Source> sources) {
    Expr offset;
    for (auto [i, source] : llvm::enumerate(sources)) {
      for (const auto &[index, stride] : {std::pair(source.window, place.strides[leading + i]),
                                          std::pair(source.tap, place.strides[rank + i])}) {
        if (stride == 0)
          continue;
        Expr term = binaryExpr(BinaryKind::Mul, index, constant(stride));
        offset = offset ? binaryExpr(BinaryKind::Add, offset, term) : term;
      }
    }
    place.strides.resize(leading);
    place.strides.resize(rank);
    return offset;
  }

  graph::OverlapAddOp op;
  Shape loops;
  int64_t rank, leading;
};

} // namespace

Expr collectWindows(graph::OverlapAddOp op, const Expr &windows) {
  Collector collector(op);
  size_t count = op.getStrides().size();
  int64_t terms = 1;
  for (size_t i = 0; i < count && terms <= mostTerms; ++i)
    terms *= collector.sourceCount(i);
  Shape loops = shapeOf(op.getInput());
  if (terms > mostTerms || llvm::any_of(ShapeRef(loops).take_back(2 * count),
                                        [](const Dim &extent) { return extent.lower() < 1; }))
    return nullptr;

  Expr zero = constantExpr(graph::identityOf(graph::Combiner::Sum, windows->type));
  Expr sum;
  for (int64_t term = 0; term < terms; ++term) {
    SmallVector<Source> sources;
    Expr lands;
    for (int64_t i = 0, rest = term; std::cmp_less(i, count); rest /= collector.sourceCount(i++)) {
      sources.push_back(collector.source(i, rest % collector.sourceCount(i)));
      lands =
          lands ? binaryExpr(BinaryKind::And, lands, sources.back().lands) : sources.back().lands;
    }
    Expr value = makeExpr({.kind = ExprNode::Kind::Select,
                           .type = zero->type,
                           .operands = {lands, collector.at(windows, sources), zero}});
    sum = sum ? binaryExpr(BinaryKind::Add, sum, value) : value;
  }
  return sum;
}

} // namespace gradc::plan
