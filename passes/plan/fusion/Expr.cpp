#include "passes/plan/fusion/Expr.h"

using namespace mlir;

namespace gradc::plan {
namespace {

using Kind = ExprNode::Kind;

int64_t ownCost(const ExprNode &node) {
  using enum graph::UnaryKind;
  using enum graph::BinaryKind;
  constexpr int64_t slow = 16;
  constexpr int64_t libraryCall = 64;
  switch (node.kind) {
  case Kind::Constant:
  case Kind::Index:
  case Kind::Load:
  case Kind::Table:
    return 0;
  case Kind::Gather:
  case Kind::Random:
    return slow;
  case Kind::Unary: {
    auto function = static_cast<graph::UnaryKind>(node.function);
    if (llvm::is_contained({Neg, Abs, Sign, Not, Floor, Ceil, Round}, function))
      return 1;
    bool polynomial =
        !node.type.isF64() && llvm::is_contained({Exp, Expm1, Log, Log1p, Tanh, Erf}, function);
    return polynomial || function == Sqrt ? slow : libraryCall;
  }
  case Kind::Binary: {
    auto function = static_cast<graph::BinaryKind>(node.function);
    if (function == Rem || function == Pow)
      return libraryCall;
    return function == Div ? slow : 1;
  }
  default:
    return 1;
  }
}

void walkOnce(const ExprNode &node, SmallPtrSetImpl<const ExprNode *> &seen,
              function_ref<void(const ExprNode &)> visit) {
  if (!seen.insert(&node).second)
    return;
  for (const Expr &operand : node.operands)
    walkOnce(*operand, seen, visit);
  visit(node);
}

double magnitude(const Dim &stride) {
  return std::max(std::abs(static_cast<double>(stride.lower())),
                  std::abs(static_cast<double>(stride.upper())));
}

} // namespace

Expr makeExpr(ExprNode node) {
  node.cost = ownCost(node);
  for (const Expr &operand : node.operands)
    node.cost += operand->cost;
  return std::make_shared<const ExprNode>(std::move(node));
}

Expr constantExpr(TypedAttr value) {
  return makeExpr({.kind = Kind::Constant, .type = value.getType(), .constant = value});
}

Expr indexExpr(MLIRContext *context, Affine place) {
  return makeExpr(
      {.kind = Kind::Index, .type = IntegerType::get(context, 64), .place = std::move(place)});
}

Expr loadExpr(Buffer *buffer, Affine place) {
  return makeExpr(
      {.kind = Kind::Load, .type = buffer->element, .buffer = buffer, .place = std::move(place)});
}

Expr binaryExpr(graph::BinaryKind kind, const Expr &lhs, const Expr &rhs) {
  return makeExpr({.kind = Kind::Binary,
                   .type = lhs->type,
                   .operands = {lhs, rhs},
                   .function = static_cast<uint32_t>(kind)});
}

Expr compareExpr(graph::Comparison kind, const Expr &lhs, const Expr &rhs) {
  return makeExpr({.kind = Kind::Compare,
                   .type = IntegerType::get(lhs->type.getContext(), 1),
                   .operands = {lhs, rhs},
                   .function = static_cast<uint32_t>(kind)});
}

void walk(const Expr &expr, function_ref<void(const ExprNode &)> visit) {
  SmallPtrSet<const ExprNode *, 16> seen;
  if (expr)
    walkOnce(*expr, seen, visit);
}

Expr editPlaces(const Expr &expr, function_ref<void(ExprNode &)> edit) {
  llvm::SmallDenseMap<const ExprNode *, Expr, 16> copies;
  walk(expr, [&](const ExprNode &node) {
    ExprNode copy = node;
    for (Expr &operand : copy.operands)
      operand = copies.lookup(operand.get());
    if (copy.hasPlace())
      edit(copy);
    copies[&node] = std::make_shared<const ExprNode>(std::move(copy));
  });
  return copies.lookup(expr.get());
}

Expr substitute(const Expr &expr, const Expr &from, const Expr &to) {
  llvm::SmallDenseMap<const ExprNode *, Expr, 16> changed = {{from.get(), to}};
  walk(expr, [&](const ExprNode &node) {
    ExprNode copy = node;
    for (Expr &operand : copy.operands)
      operand = changed.lookup_or(operand.get(), operand);
    if (copy.operands != node.operands)
      changed.try_emplace(&node, makeExpr(std::move(copy)));
  });
  return changed.lookup_or(expr.get(), expr);
}

bool reads(const Expr &expr, function_ref<bool(const ExprNode &)> matches) {
  bool found = false;
  walk(expr, [&](const ExprNode &node) { found = found || (node.buffer && matches(node)); });
  return found;
}

void collectPlaces(const Expr &expr, SmallVectorImpl<Affine> &places) {
  walk(expr, [&](const ExprNode &node) {
    if (node.isLoad() || node.quantization)
      places.push_back(node.place);
  });
}

int64_t footprint(const Affine &place, ShapeRef extents) {
  Shape reached;
  for (auto [extent, stride] : llvm::zip_equal(extents, place.strides))
    if (stride != 0)
      reached.push_back(extent);
  return graph::maxElements(reached);
}

Axes memoryOrder(ArrayRef<Affine> places, ShapeRef extents) {
  // A place that misses some loops says nothing of them, and would skew the rest.
  int64_t largest = 0;
  for (const Affine &place : places)
    largest = std::max(largest, footprint(place, extents));
  SmallVector<double> depth(extents.size());
  SmallVector<int> votes(extents.size());
  for (const Affine &place : places) {
    if (footprint(place, extents) < largest)
      continue;
    for (auto [loop, stride] : llvm::enumerate(place.strides)) {
      if (stride == 0 || extents[loop] == 1)
        continue;
      depth[loop] += std::log2(magnitude(stride));
      ++votes[loop];
    }
  }
  Axes order = graph::allAxes(std::ssize(extents));
  auto known = llvm::filter_to_vector(order, [&](int64_t loop) { return votes[loop] > 0; });
  llvm::stable_sort(
      known, [&](int64_t a, int64_t b) { return depth[a] / votes[a] > depth[b] / votes[b]; });
  const int64_t *next = known.begin();
  for (int64_t &loop : order)
    if (votes[loop] > 0)
      loop = *next++;
  return order;
}

std::optional<Affine> reshaped(const Affine &place, ShapeRef from, ShapeRef to) {
  // Axes that follow each other in memory form a run, and the new axes have to tile each run.
  struct Run {
    Dim extent, stride;
  };
  SmallVector<Run> runs;
  for (auto [extent, stride] : llvm::zip_equal(from, place.strides)) {
    if (extent == 1)
      continue;
    if (!runs.empty() && runs.back().stride == stride * extent)
      runs.back() = {runs.back().extent * extent, stride};
    else
      runs.push_back({extent, stride});
  }
  Affine result{place.offset, Shape(to.size())};
  for (auto [extent, stride] : llvm::zip(llvm::reverse(to), llvm::reverse(result.strides))) {
    if (extent == 1)
      continue;
    if (runs.empty())
      continue; // One element in all, as a requirement on the dimensions guarantees.
    Run &run = runs.back();
    stride = run.stride;
    run.stride *= extent;
    // The outermost run takes whatever is left, even where the algebra cannot divide it.
    if (runs.size() == 1)
      continue;
    std::optional<Dim> rest = exactDiv(run.extent, extent);
    if (!rest)
      return std::nullopt;
    run.extent = *rest;
    if (run.extent == 1)
      runs.pop_back();
  }
  return runs.size() > 1 ? std::nullopt : std::optional(result);
}

} // namespace gradc::plan
