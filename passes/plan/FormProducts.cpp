#include "dialects/graph/TargetFacts.h"
#include "passes/graph/simplify/Simplify.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/WeightCopies.h"
#include "passes/plan/fusion/StoredOps.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::plan {

#define GEN_PASS_DEF_FORMPRODUCTS
#include "passes/plan/Passes.h.inc"

namespace {

/// A product with fewer rows, columns or terms waits for memory, and gains nothing from
/// aligned rows.
constexpr int64_t smallExtent = 32;

/// The vector that `term` repeats along all axes but one, or null.
Value vectorAlong(Value term, int64_t axis) {
  auto spread = term.getDefiningOp<BroadcastOp>();
  if (!spread || !llvm::is_contained(spread.getAxes(), axis))
    return {};
  return product(shapeOf(spread.getInput())) == shapeOf(term)[axis] ? spread.getInput() : Value();
}

/// What follows a product, and can be a part of it.
struct Epilogue {
  explicit Epilogue(ContractOp op) : end(op) {
    Epilogue longer = *this;
    std::optional<int64_t> axis = takesBias(op) ? std::optional(rankOf(op) - 1) : std::nullopt;
    while (Operation *user = onlyUserOf(longer.end)) {
      if (isPermutation(user)) {
        longer.views.push_back(user);
        axis = axis ? axisAfter(user, *axis) : std::nullopt;
      } else if (Value vector = axis && !longer.bias ? biasIn(user, longer.end, *axis) : Value()) {
        longer.bias = vector;
      } else {
        if (isa<ConvertOp>(user) && elementOf(user->getResult(0)).isBF16() &&
            llvm::all_of(op->getOperands(), isWidenedBfloat16)) {
          *this = longer;
          end = user->getResult(0);
          return;
        }
        break;
      }
      longer.end = user->getResult(0);
    }
    // A kernel that reads the sum adds the bias for nothing.
    if (longer.bias && llvm::none_of(longer.end.getUsers(), [](Operation *user) {
          return isElementwise(user) || isa<ReduceOp>(user);
        }))
      *this = longer;
  }

  Value end, bias;
  SmallVector<Operation *> views;

private:
  static bool takesBias(ContractOp op) {
    Shape extents = loopExtentsOf(op);
    auto isBatch = [&](int64_t loop) {
      return extents[loop] != 1 && llvm::is_contained(op.getLhsLoops(), loop) &&
             llvm::is_contained(op.getRhsLoops(), loop);
    };
    Dim terms = product(ShapeRef(extents).drop_front(rankOf(op)));
    return rankOf(op) > 0 && !elementOf(op).isF64() && terms.lower() > 1 &&
           extents[rankOf(op) - 1].lower() > 1 && llvm::none_of(allAxes(rankOf(op)), isBatch);
  }

  /// Null unless the product can wait for it.
  static Operation *onlyUserOf(Value value) {
    if (!value.hasOneUse() || value.user_begin()->getBlock() != value.getParentBlock())
      return nullptr;
    for (Operation *op = value.getDefiningOp(); op != *value.user_begin(); op = op->getNextNode())
      if (isa<CutOp>(op))
        return nullptr;
    return *value.user_begin();
  }

  static std::optional<int64_t> axisAfter(Operation *view, int64_t axis) {
    for (int64_t after : allAxes(rankOf(view->getResult(0))))
      if (axisBefore(view, after) == axis)
        return after;
    return std::nullopt;
  }

  static Value biasIn(Operation *op, Value sum, int64_t axis) {
    auto add = dyn_cast<BinaryOp>(op);
    return add && add.getKind() == BinaryKind::Add
               ? vectorAlong(add.getLhs() == sum ? add.getRhs() : add.getLhs(), axis)
               : Value();
  }
};

/// The extents of a product's loops, with those that run along memory rounded up.
Shape alignedExtentsOf(ContractOp op) {
  Shape extents = loopExtentsOf(op);
  int64_t points = maxElements(shapeOf(op));
  for (Value tensor : {op.getLhs(), op.getRhs()})
    points = std::min(points, maxElements(shapeOf(tensor)));
  if (points < smallExtent * smallExtent * smallExtent)
    return extents;
  int64_t alignedElements = targetOf(op).alignedElements();
  for (int64_t loop : {op.getLhsLoops().back(), op.getRhsLoops().back(), rankOf(op) - 1})
    if (extents[loop].isStatic() && extents[loop].constant() >= smallExtent)
      extents[loop] = ceilDiv(extents[loop], alignedElements) * alignedElements;
  return extents;
}

class ProductFormer {
public:
  void replace(ContractOp op) {
    Epilogue epilogue(op);
    Value lhs = narrowSourceOf(op.getLhs());
    Value rhs = narrowSourceOf(op.getRhs());
    if (!lhs || !rhs || elementOf(lhs) != elementOf(rhs))
      std::tie(lhs, rhs) = std::pair(op.getLhs(), op.getRhs());
    Shape extents = byteWidth(elementOf(lhs)) == 2 ? alignedExtentsOf(op) : loopExtentsOf(op);
    ShapeRef shape = ShapeRef(extents).take_front(rankOf(op));
    Type element = elementOf(epilogue.end);

    // The bias may be defined after the contraction.
    graph::Builder b(op.getLoc(), epilogue.end.getDefiningOp());
    Value bias;
    if (epilogue.bias)
      bias = b(besideWeight(epilogue.bias, element, rhs))
                 .reshape(shapeOf(op).back())
                 .convert(element)
                 .padOrCrop(shape.back(), Dim(0));
    Tensor result =
        b.make<MultiplyOp>(shape, element, padded(lhs, extentsAt(extents, op.getLhsLoops())),
                           padded(rhs, extentsAt(extents, op.getRhsLoops())), bias,
                           op.getLhsLoops(), op.getRhsLoops())
            .padOrCrop(shapeOf(op), Shape(shape.size()));
    for (Operation *view : epilogue.views)
      result = rearrangedAs(view, result);
    epilogue.end.replaceAllUsesWith(result);
  }

private:
  /// Rounds a bias where its weight is rounded, so that both can share one launch.
  static Value besideWeight(Value bias, Type element, Value weight) {
    Operation *copy = beforeViews(weight).getDefiningOp();
    if (elementOf(bias) == element || !isWeightCopy(copy) ||
        !isParameterOrJoined(bias.getDefiningOp()))
      return bias;
    graph::Builder b(bias.getLoc(), copy);
    return convertedAnew(b, bias.getDefiningOp(), element);
  }

  /// The forward and the backward products of a tensor share its padded copy.
  Value padded(Value value, ShapeRef shape) {
    if (ShapeRef(shapeOf(value)) == shape)
      return value;
    Value &copy = copies[{value, tensorType(shape, elementOf(value))}];
    graph::Builder b(value.getLoc(), value.getContext());
    b.setInsertionPointAfterValue(value);
    return copy ? copy : copy = b(value).padOrCrop(shape, Shape(shape.size()));
  }

  DenseMap<std::pair<Value, Type>, Value> copies;
};

struct FormProducts : impl::FormProductsBase<FormProducts> {
  void runOnOperation() override {
    for (auto entry : getOperation().getOps<graph::EntryOp>()) {
      SmallVector<ContractOp> products;
      entry.walk([&](ContractOp op) {
        if (isTiled(op))
          products.push_back(op);
      });
      ProductFormer former;
      for (ContractOp op : products)
        if (failed(reportErrors(op, [&] { former.replace(op); })))
          return signalPassFailure();
      removeDeadCode(entry);
    }
  }
};

} // namespace
} // namespace gradc::plan
