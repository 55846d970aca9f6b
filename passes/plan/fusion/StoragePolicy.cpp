#include "passes/plan/fusion/StoragePolicy.h"

#include "dialects/graph/OpKinds.h"
#include "passes/plan/fusion/StoredOps.h"
#include "passes/plan/fusion/WholeOps.h"

#include <mlir/IR/Iterators.h>

using namespace mlir;
using gradc::graph::shapeOf;

namespace gradc::plan {
namespace {

/// An expression is stored once it costs this much, which bounds its depth.
constexpr int64_t maxInlineCost = 160;
/// Up to this cost, computing a value again for each user beats another trip through memory.
constexpr int64_t recomputeCost = 6;
/// For a tensor that does not stay in the cache among its neighbours, it is that of a whole
/// activation function.
constexpr int64_t largeRecomputeCost = 48;

bool isUniformWithoutLoads(const Expr &expr) {
  bool uniform = true;
  walk(expr, [&](const ExprNode &node) {
    uniform &=
        !node.buffer && llvm::all_of(node.place.strides, [](const Dim &s) { return s == 0; });
  });
  return uniform;
}

bool isCheapToRecompute(Value value, const Expr &expr, const TargetFacts &facts) {
  Shape shape = shapeOf(value);
  SmallVector<const ExprNode *> large;
  bool masks = false;
  // An update that gathers its gradient's rows must stay one pass, with no copy of the table.
  bool isWritten = llvm::any_of(value.getUsers(), llvm::IsaPred<graph::WriteOp>);
  walk(expr, [&](const ExprNode &node) {
    masks |= node.kind == ExprNode::Kind::Select;
    auto same = [&](const ExprNode *other) {
      return other->buffer == node.buffer && other->place == node.place;
    };
    int64_t reach = node.isLoad()               ? footprint(node.place, shape)
                    : node.buffer && !isWritten ? graph::maxElements(node.buffer->shape)
                                                : -1;
    if (reach >= graph::maxElements(shape) && llvm::none_of(large, same))
      large.push_back(&node);
  });
  // Two narrow tensors cost no more to read than their sum does. What masks a gradient
  // mostly comes from a tensor that the gradient's users read anyway.
  if (facts.bandwidthBound && large.size() == 2 && expr->cost <= largeRecomputeCost)
    return masks || graph::byteWidth(large[0]->type) + graph::byteWidth(large[1]->type) <=
                        graph::byteWidth(expr->type);
  // What is reduced has its other uses in the same row, or in a later pass over it.
  bool goesFar = graph::maxElements(shape) >= facts.cacheElements() / 4 &&
                 llvm::none_of(value.getUsers(), llvm::IsaPred<graph::ReduceOp>);
  return expr->cost <= (goesFar ? largeRecomputeCost : recomputeCost) && large.size() <= 1;
}

bool isTiledProduct(Operation *op) {
  auto contract = dyn_cast<graph::ContractOp>(op);
  return contract && isTiled(contract);
}

/// Whether it is rounded only so as to take less memory.
bool isNarrowedCopy(Value value) {
  auto convert = value.getDefiningOp<graph::ConvertOp>();
  return convert && graph::elementOf(convert.getInput()).isF32() &&
         graph::elementOf(value).isBF16() &&
         llvm::any_of(value.getUsers(), [](Operation *user) { return graph::isWidening(user); });
}

bool needsMemory(OpOperand &use) {
  Operation *user = use.getOwner();
  return isa<graph::WindowsOp, graph::SortOp, graph::CutOp>(user) ||
         (isa<graph::GatherOp>(user) && use.getOperandNumber() == 0);
}

/// Whether it has more distinct elements than anything that it is made from, as a mask has.
bool expands(const Expr &expr, ShapeRef shape) {
  int64_t largestSource = 0;
  Affine all{0, Shape(shape.size())};
  walk(expr, [&](const ExprNode &node) {
    if (!node.hasPlace())
      return;
    largestSource = std::max(largestSource, node.kind == ExprNode::Kind::Gather
                                                ? graph::maxElements(node.buffer->shape)
                                                : footprint(node.place, shape));
    for (auto [stride, own] : llvm::zip_equal(all.strides, node.place.strides))
      if (own != 0)
        stride = 1;
  });
  return footprint(all, shape) > largestSource;
}

bool keepsAllElements(Operation *op) {
  return graph::isPermutation(op) || isa<graph::BroadcastOp>(op);
}

bool isOutput(Operation *op) {
  auto write = dyn_cast<graph::WriteOp>(op);
  return write && write.getSlot() == graph::Slot::Output;
}

/// Whether it is how the body of a graph.tiles takes its part of an outer value.
bool takesTile(OpOperand &use) {
  Operation *user = use.getOwner();
  return isa<graph::SliceOp>(user) && isa<graph::TilesOp>(user->getParentOp()) &&
         use.get().getParentBlock() != user->getBlock();
}

/// Whether each element is used many times, so that anything but a load would be repeated.
bool isRepeated(OpOperand &use) {
  Operation *user = use.getOwner();
  for (Operation *op = user; op->getBlock() != use.get().getParentBlock(); op = op->getParentOp())
    if (isa<graph::LoopOp>(op->getParentOp()))
      return true;
  if (auto contract = dyn_cast<graph::ContractOp>(user))
    return graph::rankOf(use.get()) <
           graph::rankOf(contract->getOperand(1 - use.getOperandNumber()));
  return isa<graph::BroadcastOp>(user) &&
         graph::maxElements(shapeOf(user->getResult(0))) > graph::maxElements(shapeOf(use.get()));
}

} // namespace

StoragePolicy::StoragePolicy(graph::EntryOp entry, const TargetFacts &facts) : facts(facts) {
  entry.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    Value result = op->getNumResults() == 1 ? op->getResult(0) : Value();
    bool lazy = graph::isElementwise(op) || keepsAllElements(op) ||
                isa<graph::SliceOp, graph::GatherOp>(op);
    for (OpOperand &use : op->getOpOperands()) {
      bool moves = keepsAllElements(op) || takesTile(use);
      if (needsMemory(use) || (moves && needMemory.contains(result)))
        needMemory.insert(use.get());
      if (isTiledProduct(op) || isReadWhole(use) ||
          ((moves || (graph::isWidening(op) && facts.productsConvertOnRead)) &&
           feedProducts.contains(result)))
        feedProducts.insert(use.get());
      if (takesTile(use) || isOfScores(use) || (lazy && feedTiles.contains(result)))
        feedTiles.insert(use.get());
      if (isa<graph::WriteRowsOp>(op) ? use.getOperandNumber() == 1
                                      : graph::isElementwise(op) && feedRowWrites.contains(result))
        feedRowWrites.insert(use.get());
    }
  });
}

bool StoragePolicy::stores(Value value, const Expr &expr) const {
  if (isDequantized(expr))
    return false;
  if (needMemory.contains(value))
    return true;
  if (feedProducts.contains(value))
    return !facts.productsConvertOnRead || !isConvertedOnRead(expr);
  if (isNarrowedCopy(value))
    return true;
  if (expr->cost == 0 || feedRowWrites.contains(value))
    return false;
  if (expr->cost > maxInlineCost)
    return true;
  Shape shape = shapeOf(value);
  // Storing a mask would undo what the tiles save.
  if (isUniformWithoutLoads(expr) || (feedTiles.contains(value) && expands(expr, shape)))
    return false;
  bool indicesOnly = expr->cost <= recomputeCost && !reads(expr, [](auto &) { return true; });
  bool shared = !value.use_empty() && !llvm::all_equal(value.getUsers());
  return (shared &&
          (llvm::any_of(value.getUsers(), isOutput) || !isCheapToRecompute(value, expr, facts))) ||
         (!indicesOnly && llvm::any_of(value.getUses(), isRepeated));
}

} // namespace gradc::plan
