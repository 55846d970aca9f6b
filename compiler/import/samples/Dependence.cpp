#include "compiler/import/samples/Dependence.h"

#include "compiler/import/roles/Values.h"
#include "interpreter/Array.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace gradc::importer {
namespace {

using Kind = Flow::Kind;
/// Tensors may share operands, so searches are bounded.
constexpr int maxSearched = 64;

bool isReal(Value tensor) { return isa<FloatType>(elementOf(tensor)); }

/// What some indices are made of.
struct Ingredients {
  bool hasInput = false;
  /// Such as the number of each sample.
  bool hasCount = false;
  bool hasOrder = false;

  explicit Ingredients(ValueRange indices) {
    SetVector<Value> seen(indices.begin(), indices.end());
    for (size_t next = 0; next < std::min<size_t>(seen.size(), maxSearched); ++next) {
      Operation *op = seen[next].getDefiningOp();
      if (!op)
        continue;
      auto read = dyn_cast<ReadOp>(op);
      auto constant = dyn_cast<ConstantOp>(op);
      hasInput |= read && read.getSlot() == Slot::Input;
      hasCount |= isa<IotaOp>(op) || (constant && !constant.getValue().isSplat());
      hasOrder |= isa<SortOp>(op);
      if (!isReal(seen[next]))
        seen.insert_range(op->getOperands());
    }
  }
};

/// The axis of some constant indices along which each names its own sample.
std::optional<int64_t> ownAxis(DenseElementsAttr indices, int64_t inner, int64_t batch) {
  ArrayRef<int64_t> shape = indices.getType().getShape();
  int64_t run = indices.size();
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    run /= std::max<int64_t>(extent, 1);
    int64_t at = 0;
    if (extent == batch && llvm::all_of(indices.getValues<APInt>(), [&](const APInt &index) {
          return index.getSExtValue() / inner % batch == at++ / run % batch;
        }))
      return axis;
  }
  return std::nullopt;
}

} // namespace

Flow Dependence::join(const Flow &a, const Flow &b) const {
  if (std::min(a.kind, b.kind) == Kind::Counting)
    return a.kind < b.kind ? b : a;
  return SampleFlow::join(a, b);
}

Flow Dependence::statisticOf(NormalizeOp norm) const {
  Flow flow = SampleFlow::statisticOf(norm);
  return flow.kind == Kind::Combined && of(norm.getInput()).isPerSample() ? Flow{Kind::Counting}
                                                                          : flow;
}

bool Dependence::varies(Value tensor, int64_t axis, int &budget) const {
  Operation *op = tensor.getDefiningOp();
  if (--budget < 0 || !op || shapeOf(tensor)[axis] == 1)
    return false;
  auto along = [&](int64_t own) {
    return [&, own](Value operand) { return varies(operand, own, budget); };
  };
  auto differs = [&](const StoredTensor &data) {
    return data.elements() > 0 && !onlySlice(data, axis);
  };
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](IotaOp iota) { return std::cmp_equal(iota.getAxis(), axis); })
      .Case([&](ReadOp read) {
        std::optional<StoredTensor> data = translator.storedAt(read);
        return data && differs(*data);
      })
      .Case([&](ConstantOp constant) {
        auto values = cast<DenseElementsAttr>(constant.getValue());
        if (values.isSplat())
          return false;
        // Taken as bytes, since only equality matters.
        StoredTensor data{DataType::Uint8, llvm::to_vector<4>(values.getType().getShape()),
                          ownBytes(interpreter::Array::fromAttribute(values).toBytes())};
        data.shape.push_back(graph::byteWidth(elementOf(tensor)));
        return differs(data);
      })
      .Case<UnaryOp, BinaryOp, ConvertOp, ActivationOp, StopGradientOp>(
          [&](auto) { return llvm::any_of(op->getOperands(), along(axis)); })
      .Case([&](SliceOp slice) { return along(axis)(slice.getInput()); })
      .Case([&](TransposeOp view) { return along(view.getPermutation()[axis])(view.getInput()); })
      .Case([&](BroadcastOp spread) {
        AxesRef axes = spread.getAxes();
        return llvm::is_contained(axes, axis) &&
               along(llvm::find(axes, axis) - axes.begin())(spread.getInput());
      })
      .Case([&](ReshapeOp view) {
        Shape from = shapeOf(view.getInput());
        Shape to = shapeOf(view);
        return llvm::any_of(allAxes(std::ssize(from)), [&](int64_t own) {
          return from[own] == to[axis] &&
                 product(ShapeRef(from).take_front(own)) ==
                     product(ShapeRef(to).take_front(axis)) &&
                 along(own)(view.getInput());
        });
      })
      .Case<GatherOp, EmbeddingOp>([&](auto) {
        return llvm::any_of(op->getOperands().drop_front(), [&](Value indices) {
          return axis < rankOf(indices) && along(axis)(indices);
        });
      })
      .Default(false);
}

Flow Dependence::lookedUp(GatherOp gather, const Flow &verdict) const {
  Flow source = of(gather.getInput());
  AxesRef axes = gather.getAxes();
  if (!source.isPerSample() || axes[source.axis] >= 0)
    return verdict;
  // What a mask or a router picks is mostly put back where it came from.
  if (product(shapeOf(gather)).isComputed())
    return {};
  Value index = gather.getIndices()[llvm::count(axes.take_front(source.axis), -1)];
  Flow own = of(index);
  Ingredients made(index);
  // `x[arange(batch), i]`, or a batch that is sorted by length and then put back.
  if (made.hasInput)
    return made.hasOrder || (own.isPerSample() && (made.hasCount || source.inner != 1))
               ? own
               : combined("looks up one sample from another");

  auto spread = index.getDefiningOp<BroadcastOp>();
  DenseElementsAttr known = translator.facts.constant(spread ? spread.getInput() : index);
  if (!known)
    return made.hasCount ? Flow() : verdict;
  if (!batch.isStatic() || !source.inner.isStatic())
    return verdict;
  std::optional<int64_t> axis = ownAxis(known, source.inner.constant(), batch.constant());
  return axis ? Flow::along(spread ? spread.getAxes()[*axis] : *axis) : verdict;
}

Flow Dependence::reconsider(Operation *op, const Flow &verdict) const {
  Flow pooled{Kind::Counting};
  return TypeSwitch<Operation *, Flow>(op)
      .Case([&](ReduceOp) { return pooled; })
      .Case([&](NormalizeOp norm) { return of(norm.getInput()); })
      .Case([&](ContractOp) { return rankOf(op->getResult(0)) == 0 ? pooled : verdict; })
      .Case([&](GatherOp gather) { return lookedUp(gather, verdict); })
      .Case([&](ScatterOp scatter) {
        Ingredients made(scatter.getIndices());
        bool namesOthers = made.hasInput && !made.hasOrder &&
                           !(made.hasCount && joinAll(scatter.getIndices()).isPerSample());
        return namesOthers ? combined("adds one sample to another") : of(scatter.getInput());
      })
      // Routed rows belong to no sample until they are put back.
      .Case([&](MoveRowsOp move) { return of(move.getSources()); })
      // Whole batches may be joined for a shared tower, and parted again.
      .Case([&](ConcatOp concat) {
        Flow first = of(concat.getInputs().front());
        bool areAlike = llvm::all_of(concat.getInputs(), [&](Value it) { return of(it) == first; });
        return areAlike ? first : verdict;
      })
      .Case([&](SliceOp slice) {
        Flow flow = of(slice.getInput());
        bool isWhole = slice.getSteps()[flow.axis] == 1 &&
                       exactDiv(shapeOf(slice)[flow.axis], flow.inner * batch);
        return isWhole ? flow : verdict;
      })
      .Case([&](HostOp) { return Flow(); })
      .Default(verdict);
}

Flow Dependence::derive(Operation *op) const {
  Flow flow = SampleFlow::derive(op);
  for (Value operand : op->getOperands())
    if (of(operand).kind == Kind::Combined)
      return of(operand);
  // A tensor has no samples just because it is as long as the batch.
  if (auto spread = dyn_cast<BroadcastOp>(op); spread && !of(spread.getInput()).isPerSample())
    return of(spread.getInput());
  if (flow.kind == Kind::Combined)
    flow = reconsider(op, flow);
  // Masks and positions are checked and shared in many ways that leave the samples apart.
  if (!isReal(op->getResult(0)))
    return flow.kind == Kind::Combined && !isPairing(flow) && !isa<GatherOp>(op) ? Flow() : flow;
  int budget = maxSearched;
  if (isa<BinaryOp>(op) && flow.isPerSample() && flow.inner == 1 &&
      shapeOf(op->getResult(0))[flow.axis] == batch &&
      llvm::any_of(op->getOperands(), [&](Value operand) {
        return !of(operand).isPerSample() && varies(operand, flow.axis, budget);
      }))
    return combined("has a value of its own for each place along it");
  return flow;
}

} // namespace gradc::importer
