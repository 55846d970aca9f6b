// Follows the logits of a cross-entropy back to their product. Whatever rearranges the logits'
// rows on the way is then done to the product's input, whose features stand where the classes did.
#include "dialects/graph/OpKinds.h"
#include "passes/graph/recompose/Matching.h"
#include "passes/graph/simplify/Simplify.h"

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_ADDLOSSENTRY
#define GEN_PASS_DEF_FUSEOUTPUTLOSS
#include "passes/graph/Passes.h.inc"

namespace {

/// With fewer classes, the logits are no larger than the other activations.
constexpr int64_t manyClasses = 1024;
constexpr size_t maxSteps = 12;

/// Logits, and their class axis.
struct Logits {
  Dim classes() const { return shapeOf(value)[axis]; }

  Value value;
  int64_t axis;
};

/// The vector that `term` repeats for every row, or null.
Value biasIn(Value term, const Logits &logits) {
  auto spread = term.getDefiningOp<BroadcastOp>();
  bool fits = spread && llvm::is_contained(spread.getAxes(), logits.axis) &&
              product(shapeOf(spread.getInput())) == logits.classes();
  return fits ? spread.getInput() : Value();
}

std::optional<Logits> beforeReshape(ReshapeOp op, const Logits &logits) {
  Dim outer = product(ShapeRef(shapeOf(op)).take_front(logits.axis));
  Dim passed = 1;
  for (auto [axis, extent] : llvm::enumerate(shapeOf(op.getInput()))) {
    if (passed == outer && extent == logits.classes())
      return Logits{op.getInput(), static_cast<int64_t>(axis)};
    passed *= extent;
  }
  return std::nullopt;
}

/// The logits one op earlier, if that op keeps each row whole.
std::optional<Logits> stepBack(const Logits &logits) {
  auto [value, axis] = logits;
  if (auto op = value.getDefiningOp<ReshapeOp>())
    return beforeReshape(op, logits);
  if (auto op = value.getDefiningOp<TransposeOp>())
    return Logits{op.getInput(), op.getPermutation()[axis]};
  if (auto op = value.getDefiningOp<SliceOp>())
    if (op.getSteps()[axis] == 1 && shapeOf(op.getInput())[axis] == logits.classes())
      return Logits{op.getInput(), axis};
  if (auto op = value.getDefiningOp<ConvertOp>())
    if (Type from = elementOf(op.getInput());
        isa<FloatType>(from) && byteWidth(from) < byteWidth(elementOf(op)))
      return Logits{op.getInput(), axis};
  if (BinaryOp op = producer(value, BinaryKind::Add))
    for (unsigned side : {0, 1})
      if (biasIn(op->getOperand(1 - side), logits))
        return Logits{op->getOperand(side), axis};
  return std::nullopt;
}

/// Whether an op only hands a value to the caller, perhaps rearranged.
bool isOutput(Operation *op) {
  for (size_t i = 0; i < maxSteps && isPermutation(op) && op->hasOneUse(); ++i)
    op = *op->user_begin();
  return isa<WriteOp>(op);
}

/// From the logits that the loss reads back to the product. Empty if any are needed elsewhere.
SmallVector<Logits> findPath(CrossEntropyOp loss) {
  // Only there does a second product pay: the backward pass would keep the logits for long.
  bool mayBeOutput = loss->getParentOfType<EntryOp>().getSymName() == "partial";
  SmallVector<Logits> path;
  Operation *next = loss;
  std::optional<Logits> logits = Logits{loss.getLogits(), static_cast<int64_t>(loss.getAxis())};
  for (; logits && path.size() < maxSteps; logits = stepBack(*logits)) {
    if (logits->value.getParentBlock() != loss->getBlock() ||
        !llvm::all_of(logits->value.getUsers(), [&](Operation *user) {
          return user == next || (mayBeOutput && isOutput(user));
        }))
      return {};
    path.push_back(*logits);
    next = logits->value.getDefiningOp();
    if (isa_and_nonnull<ContractOp>(next))
      return path;
  }
  return {};
}

/// The product's operands. The input has the axes of the logits, and the weight is [V, D].
struct Layer {
  Tensor input, weight;
};

std::optional<Layer> asLayer(const Logits &logits, Builder &b) {
  auto op = logits.value.getDefiningOp<ContractOp>();
  Layer layer{b(op.getLhs()), b(op.getRhs())};
  Axes inputLoops(op.getLhsLoops());
  Axes weightLoops(op.getRhsLoops());
  if (llvm::is_contained(inputLoops, logits.axis)) {
    std::swap(layer.input, layer.weight);
    std::swap(inputLoops, weightLoops);
  }
  int64_t summed = rankOf(op);
  bool transposed = weightLoops == Axes{summed, logits.axis};
  if ((!transposed && weightLoops != Axes{logits.axis, summed}) ||
      llvm::is_contained(inputLoops, logits.axis) ||
      !provablyLess(layer.weight.extent(transposed ? 0 : 1), logits.classes()))
    return std::nullopt;
  llvm::replace(inputLoops, summed, logits.axis);
  return Layer{layer.input.transpose(inversePermutation(inputLoops)),
               transposed ? layer.weight.transpose({1, 0}) : layer.weight};
}

void fuse(CrossEntropyOp loss) {
  Dim classes = shapeOf(loss.getLogits())[loss.getAxis()];
  SmallVector<Logits> path =
      classes.lower() >= manyClasses ? findPath(loss) : SmallVector<Logits>();
  if (path.empty())
    return;
  Builder b(FusedLoc::get(loss.getContext(), {path.back().value.getLoc(), loss.getLoc()}), loss);
  std::optional<Layer> layer = asLayer(path.back(), b);
  if (!layer)
    return;
  Type element = elementOf(loss);
  Dim features = layer->weight.extent(1);
  Tensor x = layer->input;
  Tensor bias = b.splat(classes, 0, element);
  for (size_t i = path.size() - 1; i-- > 0;) {
    Operation *op = path[i].value.getDefiningOp();
    Shape shape = shapeOf(path[i].value);
    shape[path[i].axis] = features;
    if (isa<ReshapeOp>(op)) {
      x = x.reshape(shape);
    } else if (auto transpose = dyn_cast<TransposeOp>(op)) {
      x = x.transpose(transpose.getPermutation());
    } else if (auto slice = dyn_cast<SliceOp>(op)) {
      x = x.slice(shape, slice.getStarts(), slice.getSteps());
    } else if (isa<BinaryOp>(op)) {
      Value term = op->getOperand(op->getOperand(0) == path[i + 1].value ? 1 : 0);
      bias = bias + b(biasIn(term, path[i])).reshape(classes).convert(element);
    }
  }
  Dim rows = product(shapeOf(loss));
  x = x.moveAxis(path.front().axis, x.rank() - 1).reshape({rows, features});
  Tensor input = x.convert(element);
  Tensor weight = layer->weight.convert(element);
  Tensor labels = b(loss.getLabels()).reshape(rows);
  Tensor losses = b.make<LinearCrossEntropyOp>(rows, element, input, weight, bias, labels);
  loss.replaceAllUsesWith(losses.reshape(shapeOf(loss)).value());
}

LogicalResult fuseAll(Operation *root) {
  return visitOps(root, [](Operation *op) {
    if (auto loss = dyn_cast<CrossEntropyOp>(op))
      fuse(loss);
  });
}

bool hasFusedLoss(EntryOp entry) { return entry && !entry.getOps<LinearCrossEntropyOp>().empty(); }

struct FuseOutputLoss : impl::FuseOutputLossBase<FuseOutputLoss> {
  void runOnOperation() override {
    if (failed(fuseAll(getOperation())))
      signalPassFailure();
  }
};

struct AddLossEntry : impl::AddLossEntryBase<AddLossEntry> {
  void runOnOperation() override {
    EntryOp evaluate = findEntry(getOperation(), "evaluate");
    // A caller may evaluate without outputs just to learn their shapes.
    bool hasComputedShapes =
        llvm::any_of(declarationsOf(getOperation(), Slot::Output), [](DeclareOp output) {
          return llvm::any_of(shapeOf(output.getType()), std::mem_fn(&Dim::isComputed));
        });
    if (!evaluate || hasComputedShapes || !hasFusedLoss(findEntry(getOperation(), "train")))
      return;
    for (int64_t number = 0; FeatureOp feature : evaluate.getOps<FeatureOp>())
      feature->setAttr(featureNumber, mlir::Builder(feature).getI64IntegerAttr(number++));
    EntryOp entry = copyEntry(evaluate, lossEntry);
    for (WriteOp write : writesOf(entry, Slot::Output))
      write.erase();
    removeDeadCode(entry);
    if (failed(fuseAll(entry)))
      return signalPassFailure();
    removeDeadCode(entry);
    if (!hasFusedLoss(entry))
      entry.erase();
  }
};

} // namespace
} // namespace gradc::graph
