// Slots, control flow and the lifetime of values.
#include "interpreter/Definitions.h"

using namespace mlir;
using namespace gradc::graph;

namespace gradc::interpreter {
namespace {

class Machine {
public:
  explicit Machine(const Call &call) : dimensions(call.dimensions), call(call) {}

  /// Runs all but a terminator, whose operands stay defined.
  void runBlock(Block &block) {
    for (Operation &op : block) {
      if (isa<YieldOp>(op))
        return;
      runOp(&op);
      // Uses from nested regions are never counted off, so such values stay.
      for (Value operand : op.getOperands())
        if (operand.getParentBlock() == &block && --values[operand].unreadUses == 0)
          values.erase(operand);
    }
  }

  void runOp(Operation *op) {
    Step step{call, dimensions};
    for (Value operand : op->getOperands())
      step.operands.push_back(&valueOf(operand));
    for (Type type : op->getResultTypes())
      step.results.emplace_back(elementOf(type), extentsOf(type, dimensions));
    TypeSwitch<Operation *>(op)
        .Case<ReadOp, WriteOp, CheckOp, ConstantOp, DimOp, BindOp, IfOp, LoopOp>(
            [&](auto typed) { perform(typed, step); })
        .Case<StopGradientOp, FeatureOp>([&](auto) { step.result() = step.operand(0); })
        .Case<UnaryOp, BinaryOp, CompareOp, SelectOp, ConvertOp, RandomOp, IotaOp, BroadcastOp,
              ReshapeOp, TransposeOp, SliceOp, PadOp, ConcatOp, WindowsOp, OverlapAddOp, GatherOp,
              ScatterOp, ReduceOp, ScanOp, SortOp, ContractOp, ConvOp, WindowReduceOp, ActivationOp,
              SoftmaxOp, CrossEntropyOp, NormalizeOp, ScaledSumOp, BatchScaleOp, AttentionOp,
              AttentionGradOp, LinearCrossEntropyOp, LinearCrossEntropyGradOp, EmbeddingOp,
              EmbeddingGradOp, MoveRowsOp>([&](auto typed) { execute(typed, step); })
        .Case([](CutOp) {})
        .Default([](Operation *other) {
          throw Error("cannot interpret " + other->getName().getStringRef().str());
        });
    for (auto [result, array] : llvm::zip(op->getResults(), step.results)) {
      if (!array.isFloat() || call.precision == Precision::AsTyped)
        array.narrow();
      if (call.observe)
        call.observe(result, array);
      define(result, std::move(array));
    }
  }

  const Array &valueOf(Value value) const { return *values.find(value)->second.array; }

  Slots written;
  Dimensions dimensions;

private:
  struct Held {
    std::unique_ptr<Array> array;
    unsigned unreadUses = 0;
  };

  void define(Value value, Array array) {
    values[value] = {std::make_unique<Array>(std::move(array)), value.getNumUses()};
  }

  SmallVector<Array, 1> runRegion(Region &region) {
    runBlock(region.front());
    return llvm::map_to_vector<1>(region.front().back().getOperands(),
                                  [&](Value value) { return valueOf(value); });
  }

  void perform(ReadOp op, Step &step) const {
    std::string name = (stringifyEnum(op.getSlot()) + " '" + op.getName() + "'").str();
    auto found = call.slots.find({op.getSlot(), op.getName().str()});
    if (found == call.slots.end())
      throw Error("no value is given for the " + name);
    Array &result = step.result();
    if (found->second.shape != result.shape || found->second.element != result.element)
      throw Error(llvm::formatv("the {0} must be {1} of shape [{2}]", name,
                                elementName(result.element), llvm::iterator_range(result.shape)));
    result = found->second;
  }

  void perform(WriteOp op, Step &step) {
    written[{op.getSlot(), op.getName().str()}] = step.operand(0);
  }

  static void perform(CheckOp op, Step &step) {
    if (step.operand(0).cells[0].integer)
      return;
    std::string message = op.getMessage().str();
    if (size_t place = message.rfind("{}"); place != std::string::npos)
      message.replace(place, 2, std::to_string(step.operand(1).cells[0].integer));
    throw CheckFailure(message);
  }

  static void perform(ConstantOp op, Step &step) {
    step.result() = Array::fromAttribute(cast<DenseElementsAttr>(op.getValue()));
  }

  static void perform(DimOp op, Step &step) {
    step.result().cells[0].integer = step.evaluate(op.getValue())[0];
  }

  void perform(BindOp op, Step &step) {
    const DimAtom &symbol = op.symbol();
    dimensions[symbol.name] =
        std::clamp(step.operand(0).cells[0].integer, symbol.lower, symbol.upper);
  }

  void perform(IfOp op, Step &step) {
    bool condition = step.operand(0).cells[0].integer;
    step.results = runRegion(condition ? op.getThenRegion() : op.getElseRegion());
  }

  void perform(LoopOp op, Step &step) {
    int64_t trips = step.evaluate(op.getTripCount())[0];
    size_t carried = op.getCarried().size();
    for (size_t i = 0; i < carried; ++i)
      step.results[i] = step.operand(i);
    for (int64_t trip = 0; trip < trips; ++trip) {
      int64_t index = op.getReverse() ? trips - 1 - trip : trip;
      for (auto [i, argument] : llvm::enumerate(op.getRegion().getArguments()))
        define(argument, i < carried ? step.results[i] : sliceOf(step.operand(i), index));
      for (auto [i, value] : llvm::enumerate(runRegion(op.getRegion()))) {
        if (i < carried)
          step.results[i] = std::move(value);
        else
          llvm::copy(value.cells, step.results[i].cells.begin() + index * value.size());
      }
    }
  }

  static Array sliceOf(const Array &stacked, int64_t index) {
    Array slice(stacked.element, ExtentsRef(stacked.shape).drop_front());
    std::copy_n(stacked.cells.begin() + index * slice.size(), slice.size(), slice.cells.begin());
    return slice;
  }

  const Call &call;
  DenseMap<Value, Held> values;
};

/// Whether an op needs nothing but its operands, and does work in proportion to their size.
bool canFold(Operation *op) {
  auto isStatic = [](Type type) { return cast<ShapedType>(type).hasStaticShape(); };
  if (!op || isa<ReadOp, IfOp, LoopOp, ConvOp, WindowReduceOp>(op) ||
      !llvm::all_of(op->getResultTypes(), isStatic))
    return false;
  return llvm::all_of(op->getAttrs(), [](NamedAttribute attribute) {
    auto dims = dyn_cast<DimsAttr>(attribute.getValue());
    return !dims || llvm::all_of(dims.getDims(), [](const Dim &dim) { return dim.isStatic(); });
  });
}

} // namespace

int64_t evaluate(const Dim &dim, const Dimensions &dimensions) {
  return dim.evaluate([&](const DimAtom &symbol) {
    auto found = dimensions.find(symbol.name);
    if (found == dimensions.end() || found->second < symbol.lower || found->second > symbol.upper)
      throw Error(llvm::formatv("dimension '{0}' needs a value from {1} to {2}", symbol.shownName(),
                                symbol.lower, symbol.upper));
    return found->second;
  });
}

Extents Step::evaluate(ShapeRef dims) const {
  return llvm::map_to_vector<6>(
      dims, [&](const Dim &dim) { return interpreter::evaluate(dim, dimensions); });
}

Extents extentsOf(Type tensor, const Dimensions &dimensions) {
  return llvm::map_to_vector<6>(shapeOf(tensor), [&](const Dim &dim) {
    int64_t extent = evaluate(dim, dimensions);
    if (extent < 0)
      throw CheckFailure("the extent " + dim.str() + " is negative at these dimensions");
    return extent;
  });
}

Slots run(EntryOp entry, const Call &call) {
  for (RequireOp require : entry->getBlock()->getOps<RequireOp>())
    if (evaluate(require.getNonNegative().front(), call.dimensions) < 0)
      throw CheckFailure(require.getMessage().str());
  Machine machine(call);
  machine.runBlock(*entry.getBody());
  return std::move(machine.written);
}

Dimensions dimensionsAfter(EntryOp entry, const Call &call) {
  Machine machine(call);
  auto left = llvm::range_size(entry.getOps<BindOp>());
  for (auto op = entry.getBody()->begin(); left > 0; ++op) {
    machine.runOp(&*op);
    left -= isa<BindOp>(*op) ? 1 : 0;
  }
  return std::move(machine.dimensions);
}

DenseElementsAttr evaluateConstant(Value tensor, int64_t maxElements) {
  if (auto constant = tensor.getDefiningOp<ConstantOp>())
    return cast<DenseElementsAttr>(constant.getValue());
  SmallVector<Operation *> order;
  DenseSet<Operation *> seen;
  // An op is on the stack twice: to be looked into, and to be listed after its producers.
  SmallVector<std::pair<Operation *, bool>> stack = {{tensor.getDefiningOp(), false}};
  while (!stack.empty()) {
    auto [op, ready] = stack.pop_back_val();
    if (ready) {
      order.push_back(op);
    } else if (seen.insert(op).second) {
      if (!canFold(op))
        return {};
      for (Type type : op->getResultTypes())
        maxElements -= cast<ShapedType>(type).getNumElements();
      if (maxElements < 0)
        return {};
      stack.emplace_back(op, true);
      for (Value operand : op->getOperands())
        stack.emplace_back(operand.getDefiningOp(), false);
    }
  }
  Call call;
  Machine machine(call);
  for (Operation *op : order)
    machine.runOp(op);
  return machine.valueOf(tensor).toAttribute();
}

} // namespace gradc::interpreter
