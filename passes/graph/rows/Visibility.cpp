#include "passes/graph/rows/Visibility.h"

#include "dialects/graph/Rearranging.h"
#include "passes/graph/Formulas.h"
#include "passes/graph/recompose/Matching.h"

using namespace mlir;

namespace gradc::graph {
namespace {

enum Axis : uint8_t { Samples, Heads, Queries, Keys };

/// A key whose mask is this far below another's has the weight 0. The mildest mask in use is -1e4,
/// and scores that made up for it would be those of a model that has diverged.
constexpr double hidingGap = 5e3;
/// How far a bias is taken apart.
constexpr int deepest = 8;

/// The first operand that an op's result is a sum or a choice of, or -1.
int firstTermOf(Operation *op, const EarlyValues &early) {
  if (auto choice = dyn_cast<SelectOp>(op))
    return early.isKnown(choice.getCondition()) ? 1 : -1;
  bool converts = isa<ConvertOp>(op) && isa<FloatType>(elementOf(op->getOperand(0)));
  return isView(op) || converts || producer(op->getResult(0), BinaryKind::Add) ? 0 : -1;
}

bool mayBeMask(Value tensor, int depth) {
  if (std::optional<double> constant = constantOf(tensor))
    return !(std::abs(*constant) < hidingGap / 4);
  Operation *op = tensor.getDefiningOp();
  return depth < deepest && (isElementwise(op) || isView(op)) &&
         llvm::any_of(op->getOperands(), [&](Value from) { return mayBeMask(from, depth + 1); });
}

} // namespace

std::optional<Visibility> Visibility::of(AttentionOp op, EarlyValues &early) {
  Visibility found(op, early);
  Shape scores = shapeOf(op.getBias());
  if (!early.isKnown(op.getAllowed()) ||
      llvm::any_of(scores, [](const Dim &extent) { return extent.lower() < 1; }))
    return std::nullopt;
  for (Value part : ValueRange(op->getOperands()).slice(3, 3))
    if (!found.describe(part, 0))
      return std::nullopt;
  return found.byKey ? std::optional(found) : std::nullopt;
}

bool Visibility::describe(Value tensor, int depth) {
  Operation *source = tensor.getDefiningOp();
  if (early->isKnown(tensor)) {
    recipe.push_back(tensor.getAsOpaquePointer());
    // Behind a view, its axes are not those of the scores.
    bool isDirect = shapeOf(tensor) == shapeOf(op.getBias()) && depth == 0;
    auto varies = [&](Axis axis) {
      return isDirect ? variesAlong(tensor, axis) : !splatValue(tensor);
    };
    byHead |= varies(Heads);
    byQuery |= varies(Queries);
    byKey |= varies(Keys);
    return true;
  }
  int first = depth < deepest ? firstTermOf(source, *early) : -1;
  if (first < 0) {
    recipe.push_back(nullptr);
    return !mayBeMask(tensor, 0);
  }
  recipe.append({source->getName().getAsOpaquePointer(), tensor.getType().getAsOpaquePointer(),
                 source->getAttrDictionary().getAsOpaquePointer()});
  return llvm::all_of(source->getOperands(), [&](Value term) { return describe(term, depth + 1); });
}

Tensor Visibility::knownPart(Value tensor, int depth) {
  if (early->isKnown(tensor))
    return early->hoisted(tensor);
  Operation *source = tensor.getDefiningOp();
  if (depth == deepest || firstTermOf(source, *early) < 0)
    return early->b.splat(shapeOf(tensor), 0, elementOf(tensor));
  Tensors terms = llvm::map_to_vector(source->getOperands(),
                                      [&](Value term) { return knownPart(term, depth + 1); });
  return copyOnto(early->b, source, terms, {})[0];
}

Tensor Visibility::added() {
  if (built)
    return built;
  built = select(early->hoisted(op.getAllowed()), widened(knownPart(op.getBias(), 0)),
                 widened(knownPart(op.getFill(), 0)));
  if (!byHead)
    built = built.sliceAxis(Heads, 0, 1);
  if (!byQuery)
    built = built.sliceAxis(Queries, 0, 1);
  return built;
}

Tensor Visibility::seenBy(Tensor queries) {
  Tensor mask = added();
  Shape shape = mask.shape();
  Tensor hidden = mask < (mask.reduce(Combiner::Max, Keys) - hidingGap).unreduce(shape, Keys);
  Tensor asking = queries.reshape(extentsAt(shapeOf(op.getBias()), {Samples, Queries}));
  if (!byQuery)
    asking = asking.reduce(Combiner::Max, 1).reshape({shape[Samples], 1});
  return (~hidden & asking.broadcast(shape, {Samples, Queries}))
      .reduce(Combiner::Max, {Heads, Queries})
      .reshape(shape[Samples] * shape[Keys]);
}

Tensor Visibility::open() {
  Tensor keys = (~(added() < -hidingGap)).reduce(Combiner::Max, {Heads, Queries});
  return keys.reshape(product(keys.shape()));
}

} // namespace gradc::graph
