// What each op demands of its types and attributes. The messages reach users through the importer.
#include "dialects/graph/ComputedExtents.h"
#include "dialects/graph/Expectations.h"

using namespace mlir;

namespace gradc::graph {
namespace rules {

void expect(bool condition, const Twine &message) {
  if (!condition)
    throw Error(message.str());
}

void expectShape(ShapeRef actual, ShapeRef expected, StringRef what) {
  if (actual != expected)
    throw Error(llvm::formatv("{0} has the shape {1} where {2} is needed", what, toString(actual),
                              toString(expected)));
}

void expectElement(Value tensor, Type expected, StringRef what) {
  if (elementOf(tensor) != expected)
    throw Error(llvm::formatv("{0} has the type {1} where {2} is needed", what,
                              elementName(elementOf(tensor)), elementName(expected)));
}

void expectTensor(Value tensor, ShapeRef shape, Type element, StringRef what) {
  expectShape(shapeOf(tensor), shape, what);
  expectElement(tensor, element, what);
}

void expectKind(bool fits, Value tensor, StringRef operation) {
  expect(fits, operation + " does not take " + elementName(elementOf(tensor)));
}

} // namespace rules

namespace {

using namespace rules;

Type integer(Operation *op, unsigned bits) { return IntegerType::get(op->getContext(), bits); }
bool isFloat(Value tensor) { return isa<FloatType>(elementOf(tensor)); }
bool isBool(Value tensor) { return elementOf(tensor).isInteger(1); }

Dim extentAt(Value tensor, uint64_t axis) {
  return extentsAt(shapeOf(tensor), static_cast<int64_t>(axis))[0];
}

/// The shape without `axes`, which have to be valid and rising.
Shape without(Value tensor, AxesRef axes) {
  Shape shape = shapeOf(tensor);
  extentsAt(shape, axes);
  expect(std::adjacent_find(axes.begin(), axes.end(), std::greater_equal<>()) == axes.end(),
         "axes must be distinct and in rising order");
  return extentsAt(shape, otherAxes(axes, std::ssize(shape)));
}

void expectPositive(AxesRef values, size_t count, StringRef what) {
  expect(values.size() == count,
         Twine(count) + " " + what + " are needed, not " + Twine(values.size()));
  expect(llvm::all_of(values, [](int64_t value) { return value > 0 && value <= INT32_MAX; }),
         what + " must be between 1 and 2^31 - 1");
}

void expectInside(const Dim &index, const Dim &extent) {
  expect(!provablyLess(index, 0) && !provablyAtMost(extent, index),
         "index " + index.str() + " is outside an axis of extent " + extent.str());
}

void checkPart(Value part, Value whole, ShapeRef starts, AxesRef steps) {
  Shape inner = shapeOf(part);
  Shape outer = shapeOf(whole);
  expectElement(part, elementOf(whole), "the part");
  expect(inner.size() == outer.size() && starts.size() == outer.size() &&
             steps.size() == outer.size(),
         "a start and a step are needed for each axis");
  for (auto [count, extent, start, step] : llvm::zip(inner, outer, starts, steps)) {
    expect(step != 0, "a step must not be 0");
    if (count.lower() > 0) {
      expectInside(start, extent);
      expectInside(start + (count - 1) * step, extent);
    }
  }
}

void checkWindows(Value windows, Value whole, AxesRef strides, AxesRef dilations) {
  Shape inner = shapeOf(windows);
  Shape outer = shapeOf(whole);
  size_t count = strides.size();
  expectPositive(strides, count, "strides");
  expectPositive(dilations, count, "dilations");
  expectElement(windows, elementOf(whole), "the windows");
  expect(count <= outer.size() && inner.size() == outer.size() + count,
         "windows have one more axis for each stride");
  size_t leading = outer.size() - count;
  expectShape(ShapeRef(inner).take_front(leading), ShapeRef(outer).take_front(leading),
              "the leading part");
  for (size_t i = 0; i < count; ++i) {
    const Dim &positions = inner[leading + i];
    const Dim &taps = inner[leading + count + i];
    if (positions.lower() > 0 && taps.lower() > 0)
      expectInside((positions - 1) * strides[i] + (taps - 1) * dilations[i], outer[leading + i]);
  }
}

void checkIndexing(Value table, Value elements, ValueRange indices, AxesRef axes) {
  Shape shape = shapeOf(elements);
  expectElement(elements, elementOf(table), "the indexed value");
  expect(std::ssize(axes) == rankOf(table) && llvm::count(axes, -1) == std::ssize(indices),
         "each axis needs either a result axis or an index tensor");
  for (Value index : indices)
    expectTensor(index, shape, IntegerType::get(table.getContext(), 64), "an index tensor");
  for (auto [axis, extent] : llvm::zip(axes, shapeOf(table))) {
    if (axis == -1)
      continue;
    expectShape(extentsAt(shape, axis), extent, "an axis that is not indexed");
    expect(llvm::count(axes, axis) == 1, "a result axis may index only one axis");
  }
}

void expectYield(Region &region, TypeRange types) {
  auto yield = region.front().empty() ? YieldOp() : dyn_cast<YieldOp>(region.front().back());
  expect(yield && yield.getNumOperands() == types.size(),
         "a region must yield " + Twine(types.size()) + " values");
  for (auto [value, type] : llvm::zip(yield.getValues(), types))
    expectTensor(value, shapeOf(type), elementOf(type), "a value that a branch or loop yields");
}

void check(DeclareOp op) {
  Shape shape = shapeOf(op.getType());
  expect(op.getSlot() <= Slot::Parameter || op.getSlot() == Slot::Features,
         "only inputs, outputs, parameters and features are declared");
  expect(op.getSlot() != Slot::Parameter || op.getType().hasStaticShape(),
         "a parameter has a fixed shape");
  if (std::optional<AxesRef> order = op.getStorageOrder())
    expect(order->size() == shape.size() && otherAxes(*order, std::ssize(shape)).empty(),
           "the storage order must be a permutation");
}

void check(RequireOp op) {
  expect(op.getNonNegative().size() == 1 && !op.getNonNegative()[0].isComputed(),
         "one expression is needed, over the dimensions of the inputs");
}

void check(EntryOp op) { checkBindings(op); }

void check(BindOp op) {
  ShapeRef bound = op.getDimension();
  expect(bound.size() == 1 && bound[0].asSymbol() && bound[0].isComputed(),
         "one computed dimension is needed");
  expectTensor(op.getValue(), {}, integer(op, 64), "the value");
}

void check(MoveRowsOp op) {
  expectTensor(op.getSources(), extentAt(op, 0), integer(op, 64), "the sources");
  expectTensor(op.getTargets(), extentAt(op.getInput(), 0), integer(op, 64), "the targets");
  expectShape(without(op, 0), without(op.getInput(), 0), "a row");
  expectElement(op, elementOf(op.getInput()), "the result");
}

void check(CheckOp op) {
  expectTensor(op.getCondition(), {}, integer(op, 1), "the condition");
  expectTensor(op.getWitness(), {}, integer(op, 64), "the witness");
}

void check(DimOp op) {
  expect(op.getValue().size() == 1, "one expression is needed");
  expectTensor(op, {}, integer(op, 64), "the result");
}

void check(IotaOp op) {
  extentAt(op, op.getAxis());
  expectElement(op, integer(op, 64), "the result");
}

void check(UnaryOp op) {
  bool fits = isFloat(op);
  if (op.getKind() == UnaryKind::Not)
    fits = !isFloat(op);
  else if (llvm::is_contained({UnaryKind::Neg, UnaryKind::Abs, UnaryKind::Sign}, op.getKind()))
    fits = !isBool(op);
  expectKind(fits, op, stringifyEnum(op.getKind()));
}

void check(BinaryOp op) {
  using enum BinaryKind;
  expectTensor(op.getRhs(), shapeOf(op.getLhs()), elementOf(op.getLhs()), "the second operand");
  bool fits = !isBool(op);
  if (llvm::is_contained({And, Or, Xor}, op.getKind()))
    fits = !isFloat(op);
  else if (llvm::is_contained({ShiftLeft, ShiftRight}, op.getKind()))
    fits = !isFloat(op) && !isBool(op);
  else if (llvm::is_contained({Min, Max}, op.getKind()))
    fits = true;
  else if (op.getKind() == Pow)
    fits = isFloat(op);
  expectKind(fits, op, stringifyEnum(op.getKind()));
}

void check(CompareOp op) {
  expectTensor(op.getRhs(), shapeOf(op.getLhs()), elementOf(op.getLhs()), "the second operand");
  expectTensor(op, shapeOf(op.getLhs()), integer(op, 1), "the result");
}

void check(SelectOp op) {
  expectTensor(op.getCondition(), shapeOf(op), integer(op, 1), "the condition");
  for (Value choice : {op.getOnTrue(), op.getOnFalse()})
    expectTensor(choice, shapeOf(op), elementOf(op), "a choice");
}

void check(ConvertOp op) { expectShape(shapeOf(op), shapeOf(op.getInput()), "the result"); }

void check(RandomOp op) {
  for (Value operand : op->getOperands())
    expectTensor(operand, shapeOf(op), integer(op, 64), "a key or counter");
  expect(elementOf(op).isF32(), "the result is float32");
}

void check(BroadcastOp op) {
  without(op, op.getAxes());
  expectTensor(op.getInput(), extentsAt(shapeOf(op), op.getAxes()), elementOf(op), "the input");
}

void check(ReshapeOp op) {
  Shape from = shapeOf(op.getInput());
  Shape to = shapeOf(op);
  expectElement(op, elementOf(op.getInput()), "the result");
  if (provablyDifferent(product(from), product(to)))
    throw Error("cannot reshape " + toString(from) + " to " + toString(to));
}

void check(TransposeOp op) {
  AxesRef order = op.getPermutation();
  Value input = op.getInput();
  expect(std::ssize(order) == rankOf(input) && otherAxes(order, rankOf(input)).empty(),
         "the permutation must list each axis once");
  expectTensor(op, extentsAt(shapeOf(input), order), elementOf(input), "the result");
}

void check(SliceOp op) { checkPart(op, op.getInput(), op.getStarts(), op.getSteps()); }

void check(PadOp op) {
  expectTensor(op.getFill(), {}, elementOf(op), "the fill value");
  checkPart(op.getInput(), op, op.getStarts(), op.getSteps());
}

void check(ConcatOp op) {
  expect(!op.getInputs().empty(), "there is nothing to join");
  Dim joined = extentAt(op, op.getAxis());
  Shape shape = shapeOf(op);
  Dim total;
  for (Value input : op.getInputs()) {
    shape[op.getAxis()] = extentAt(input, op.getAxis());
    expectTensor(input, shape, elementOf(op), "a joined tensor");
    total += shape[op.getAxis()];
  }
  expectShape(joined, total, "the joined axis");
}

void check(WindowsOp op) { checkWindows(op, op.getInput(), op.getStrides(), op.getDilations()); }

void check(OverlapAddOp op) {
  expectKind(!isBool(op), op, "a sum");
  checkWindows(op.getInput(), op, op.getStrides(), op.getDilations());
}

void check(GatherOp op) { checkIndexing(op.getInput(), op, op.getIndices(), op.getAxes()); }

void expectCombinable(Combiner kind, Value tensor) {
  expectKind(!isBool(tensor) || (kind != Combiner::Sum && kind != Combiner::Product), tensor,
             stringifyEnum(kind));
}

void check(ScatterOp op) {
  expectCombinable(op.getKind(), op);
  expectTensor(op, shapeOf(op.getInput()), elementOf(op.getInput()), "the result");
  checkIndexing(op.getInput(), op.getUpdates(), op.getIndices(), op.getAxes());
}

void check(ReduceOp op) {
  expect(op.getKind() != Combiner::Replace, "a reduction cannot replace");
  expectCombinable(op.getKind(), op);
  expectTensor(op, without(op.getInput(), op.getAxes()), elementOf(op.getInput()), "the result");
}

void check(ScanOp op) {
  expect(op.getKind() == Combiner::Sum || op.getKind() == Combiner::Product,
         "a scan is a sum or a product");
  expectCombinable(op.getKind(), op);
  extentAt(op, op.getAxis());
}

void check(SortOp op) {
  extentAt(op, op.getAxis());
  expectTensor(op, shapeOf(op.getInput()), integer(op, 64), "the result");
}

void check(ContractOp op) {
  expectKind(!isBool(op), op, "a contraction");
  Shape result = shapeOf(op);
  std::map<int64_t, SmallVector<Dim, 2>> extents;
  for (auto [operand, loops] :
       {std::pair(op.getLhs(), op.getLhsLoops()), std::pair(op.getRhs(), op.getRhsLoops())}) {
    expectElement(operand, elementOf(op), "an operand");
    expect(std::ssize(loops) == rankOf(operand), "each axis needs a loop");
    for (auto [loop, extent] : llvm::zip(loops, shapeOf(operand))) {
      expect(llvm::count(loops, loop) == 1, "a loop may run along only one axis of an operand");
      extents[loop].push_back(extent);
    }
  }
  expect(extents.size() >= result.size(), "each result axis must come from an operand");
  for (auto [i, entry] : llvm::enumerate(extents)) {
    auto &[loop, seen] = entry;
    expect(loop == static_cast<int64_t>(i), "loops are numbered from 0 without a gap");
    if (i < result.size())
      seen.push_back(result[i]);
    expect(seen.size() > 1, "a summed loop must be in both operands");
    if (!llvm::all_equal(seen))
      throw Error(llvm::formatv("cannot multiply {0} by {1}: the extents {2} must agree",
                                toString(shapeOf(op.getLhs())), toString(shapeOf(op.getRhs())),
                                toString(seen)));
  }
}

void check(ConvOp op) {
  expectKind(!isBool(op), op, "a convolution");
  size_t spatial = op.getStrides().size();
  expectPositive(op.getStrides(), spatial, "strides");
  expectPositive(op.getDilations(), spatial, "dilations");
  expect(op.getPads().size() == spatial, "a pad is needed for each spatial axis");
  ConvTensors tensors = convTensors(op);
  for (Value tensor : {tensors.input, tensors.filter, tensors.output}) {
    expectElement(tensor, elementOf(op), "an operand");
    expect(rankOf(tensor) == static_cast<int64_t>(spatial) + 2,
           "a convolution over " + Twine(spatial) + " axes cannot take the shape " +
               toString(shapeOf(tensor)));
  }
  Shape input = shapeOf(tensors.input);
  Shape filter = shapeOf(tensors.filter);
  Shape output = shapeOf(tensors.output);
  auto groups = static_cast<int64_t>(op.getGroups());
  if (groups < 1 || input[0] != output[0] || input[1] != filter[1] * groups ||
      output[1] != filter[0] || !exactDiv(filter[0], groups))
    throw Error(llvm::formatv("a filter {0} in {1} groups does not map the channels of {2} to {3}",
                              toString(filter), groups, toString(input), toString(output)));
}

void check(WindowReduceOp op) {
  expect(op.getKind() == Combiner::Sum || op.getKind() == Combiner::Max,
         "a window is reduced by sum or max");
  expectCombinable(op.getKind(), op);
  size_t count = op.getWindow().size();
  expectPositive(op.getWindow(), count, "window extents");
  expectPositive(op.getStrides(), count, "strides");
  expectPositive(op.getDilations(), count, "dilations");
  expectElement(op, elementOf(op.getInput()), "the result");
  Shape input = shapeOf(op.getInput());
  Shape result = shapeOf(op);
  expect(op.getPads().size() == count && count <= input.size() && input.size() == result.size(),
         "the window does not fit the shape " + toString(input));
  expectShape(ShapeRef(result).drop_back(count), ShapeRef(input).drop_back(count),
              "the leading part");
}

void check(IfOp op) {
  expectTensor(op.getCondition(), {}, integer(op, 1), "the condition");
  for (Region *region : op.getRegions())
    expectYield(*region, op.getResultTypes());
}

void check(LoopOp op) {
  expect(op.getTripCount().size() == 1, "one trip count is needed");
  auto sliceOf = [&](Value stacked) -> Type {
    expectShape(extentAt(stacked, 0), op.getTripCount(), "the scanned axis");
    return tensorType(without(stacked, 0), elementOf(stacked));
  };
  SmallVector<Type> arguments(op.getCarried().getTypes());
  SmallVector<Type> yielded = arguments;
  size_t carried = arguments.size();
  expect(op.getNumResults() >= carried &&
             TypeRange(op.getResults().take_front(carried)) == TypeRange(arguments),
         "the first results must have the carried types");
  llvm::append_range(arguments, llvm::map_range(op.getScanned(), sliceOf));
  llvm::append_range(yielded, llvm::map_range(op.getResults().drop_front(carried), sliceOf));
  expect(TypeRange(op.getRegion().getArgumentTypes()) == TypeRange(arguments),
         "the body must take the carried values and a slice of each scanned one");
  expectYield(op.getRegion(), yielded);
}

void check(TilesOp op) {
  expect(op.getIndices().size() == op.getCounts().size(), "each index needs a count");
  for (const Dim &index : op.getIndices())
    expect(index == 0 || index.asSymbol(), "an index must be a named dimension, or 0");
  Block &body = op.getRegion().front();
  size_t count = op.getNumResults();
  expect(!body.empty() && isa<YieldOp>(body.back()) && body.back().getNumOperands() == count &&
             op.getStarts().size() == count && op.getSummed().size() == count,
         "each result needs a piece, its starts and whether it is summed");
  for (auto [whole, piece, starts, summed] :
       llvm::zip(op.getResults(), body.back().getOperands(), op.getStarts().getAsRange<DimsAttr>(),
                 op.getSummed())) {
    checkPart(piece, whole, starts.getDims(), Axes(rankOf(whole), 1));
    expect(!summed || !op.getParallel(), "summed pieces cannot be made in parallel");
  }
}

void check(HostOp op) {
  uint64_t tensors = (op.getInputCount() + op.getOutputCount()) * (op.getBackward() ? 2 : 1);
  expect(op.getPlaces().size() == op.getNumOperands() + op.getNumResults() &&
             llvm::all_of(op.getPlaces(), [&](uint64_t place) { return place < tensors; }) &&
             llvm::is_sorted(op.getPlaces()),
         "each operand and result needs a place among the tensors of the call, in rising order");
}

void check(WriteRowsOp op) {
  expect(op.getTable().getRank() == 2, "the table must be a matrix");
  Dim count = extentAt(op.getRows(), 0);
  expectTensor(op.getRows(), count, integer(op, 64), "the list of rows");
  expectTensor(op.getValue(), {count, shapeOf(op.getTable())[1]}, elementOf(op.getTable()),
               "the value");
}

void check(ActivationOp op) { expectKind(isFloat(op), op, stringifyEnum(op.getKind())); }

void check(SoftmaxOp op) {
  expectKind(isFloat(op), op, "softmax");
  extentAt(op, op.getAxis());
}

void check(CrossEntropyOp op) {
  expectKind(isFloat(op.getLogits()), op.getLogits(), "cross-entropy");
  Shape samples = without(op.getLogits(), static_cast<int64_t>(op.getAxis()));
  expectTensor(op.getLabels(), samples, integer(op, 64), "the labels tensor");
  expectTensor(op, samples, elementOf(op.getLogits()), "the result");
}

void check(NormalizeOp op) {
  Value input = op.getInput();
  expectKind(isFloat(input), input, "a norm");
  expectTensor(op.getNormalized(), shapeOf(input), elementOf(input), "the result");
  for (Value statistic : {op.getMean(), op.getVariance()})
    expectTensor(statistic, without(input, op.getAxes()), elementOf(input), "a statistic");
}

} // namespace

void checkShapeRule(Operation *op) {
  for (Type type : op->getResultTypes())
    expect(type == tensorType(shapeOf(type), elementOf(type)),
           "an extent that is a plain number must not be written as '?'");
  TypeSwitch<Operation *>(op)
      .Case<DeclareOp, RequireOp, CheckOp, DimOp, IotaOp, UnaryOp, BinaryOp, CompareOp, SelectOp,
            ConvertOp, RandomOp, BroadcastOp, ReshapeOp, TransposeOp, SliceOp, PadOp, ConcatOp,
            WindowsOp, OverlapAddOp, GatherOp, ScatterOp, ReduceOp, ScanOp, SortOp, ContractOp,
            ConvOp, WindowReduceOp, IfOp, LoopOp, TilesOp, HostOp, WriteRowsOp, ActivationOp,
            SoftmaxOp, CrossEntropyOp, NormalizeOp, EntryOp, BindOp, MoveRowsOp>(
          [](auto typed) { check(typed); })
      .Default(checkFusedOp);
}

} // namespace gradc::graph
