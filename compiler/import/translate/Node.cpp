#include "compiler/import/translate/Node.h"

#include "compiler/import/translate/Translator.h"
#include "dialects/graph/OpKinds.h"

using namespace mlir;

namespace gradc::importer {
namespace {

using Kind = AttributeRecord::Kind;

template <typename List>
auto only(const List &values, StringRef name) {
  expect(values.size() == 1, "the attribute " + quote(name) + " must have one value");
  return values.front();
}

} // namespace

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  expect(axis >= -rank && axis < rank,
         "axis " + Twine(axis) + " is out of range for a tensor of rank " + Twine(rank));
  return axis < 0 ? axis + rank : axis;
}

Axes normalizeAxes(AxesRef axes, int64_t rank) {
  Axes normalized;
  for (int64_t axis : axes) {
    axis = normalizeAxis(axis, rank);
    expect(normalized.size() < maxRank && !llvm::is_contained(normalized, axis),
           "axis " + Twine(axis) + " is listed twice, or there are too many axes");
    normalized.push_back(axis);
  }
  return normalized;
}

Node::Node(Translator &translator, const NodeRecord &record)
    : translator(translator), record(record), b(translator.b), facts(translator.facts) {}

const ImportOptions &Node::options() const { return translator.options; }

std::string Node::describeInput(size_t index) const {
  return hasInput(index) ? "the input " + quote(translator.model.values[record.inputs[index]].name)
                         : "input " + std::to_string(index);
}

Tensor Node::input(size_t index) {
  expect(hasInput(index), "input " + Twine(index) + " is missing");
  return translator.valueOf(record.inputs[index]);
}

Tensor Node::input(size_t index, int64_t minRank, int64_t maxRank) {
  Tensor tensor = input(index);
  if (tensor.rank() < minRank || tensor.rank() > maxRank)
    throw Error(llvm::formatv(
        "{0} has the shape {1}, but its rank must be {2}{3}", describeInput(index),
        toString(tensor.shape()),
        minRank == maxRank ? "" : (tensor.rank() < minRank ? "at least " : "at most "),
        tensor.rank() < minRank ? minRank : maxRank));
  return tensor;
}

Tensor Node::floatInput(size_t index, int64_t minRank, int64_t maxRank) {
  Tensor tensor = input(index, minRank, maxRank);
  if (!tensor.isFloat())
    throw Error(describeInput(index) + " must be floating-point, not " +
                elementName(tensor.element()));
  return tensor;
}

Tensor Node::scalarInput(size_t index) {
  Tensor tensor = input(index);
  if (product(tensor.shape()) != 1)
    throw Error(describeInput(index) + " must have one element, not the shape " +
                toString(tensor.shape()));
  return facts.simplify(tensor.reshape({}));
}

Tensor Node::indexInput(size_t index) {
  Tensor tensor = input(index);
  if (tensor.isFloat() || tensor.element().isInteger(1))
    throw Error(describeInput(index) + " must hold integers, not " + elementName(tensor.element()));
  return tensor.convert(b.getI64Type());
}

Tensors Node::inputs(size_t first) {
  Tensors tensors;
  for (size_t index = first; index < record.inputs.size(); ++index)
    tensors.push_back(input(index));
  return tensors;
}

void Node::refuseUnknown(size_t index) const {
  throw Error(describeInput(index) +
              " determines a shape, but is known only at run time, which this op does not allow. "
              "If it comes from an input of the model, fix that with --const");
}

Shape Node::knownDims(size_t index) {
  if (std::optional<Shape> dims = facts.dims(input(index)))
    return *dims;
  refuseUnknown(index);
}

Shape Node::boundedDims(size_t index) {
  SmallVector<Value> parts = {input(index)};
  if (auto list = beforeViews(parts[0]).getDefiningOp<ConcatOp>(); list && !facts.dims(parts[0]))
    parts = list->getOperands();
  Shape shape;
  for (Tensor part : b.wrap(parts)) {
    Interval bounds = facts.bounds(part);
    if (std::optional<Shape> dims = facts.dims(part))
      shape.append(*dims);
    else if (part.shape() == Shape{1} && bounds.within(0, INT32_MAX))
      shape.push_back(bindExtent(part.reshape({}).convert(b.getI64Type()),
                                 translator.nameExtent(record), bounds.lower.lower(),
                                 bounds.upper.upper()));
    else
      refuseUnknown(index);
  }
  return shape;
}

Dim Node::knownDim(size_t index) {
  scalarInput(index);
  return knownDims(index).front();
}

Axes Node::knownIntegers(size_t index) {
  Axes numbers;
  for (const Dim &dim : knownDims(index)) {
    if (!dim.isStatic())
      throw Error(describeInput(index) + " must be a fixed number, not " + dim.str() +
                  "; fix that dimension with --dim");
    numbers.push_back(dim.constant());
  }
  return numbers;
}

int64_t Node::knownInteger(size_t index) {
  scalarInput(index);
  return knownIntegers(index).front();
}

SmallVector<double> Node::knownReals(size_t index) {
  Tensor tensor = input(index);
  expect(maxElements(tensor.shape()) <= maxLiteralElements, describeInput(index) + " is too long");
  DenseElementsAttr values = facts.constant(tensor.convert(b.getF64Type()));
  if (!values)
    refuseUnknown(index);
  return SmallVector<double>(values.getValues<double>());
}

const AttributeRecord *Node::find(StringRef name, Kind kind, bool required) const {
  const AttributeRecord *attribute = record.attribute(name);
  if (attribute ? attribute->kind != kind : required)
    throw Error("the attribute " + quote(name) +
                (attribute ? " has the wrong type" : " is missing"));
  return attribute;
}

int64_t Node::integer(StringRef name, std::optional<int64_t> fallback) const {
  const AttributeRecord *attribute = find(name, Kind::Integers, !fallback);
  return attribute ? only(attribute->integers, name) : fallback.value_or(0);
}

int64_t Node::positive(StringRef name, std::optional<int64_t> fallback) const {
  int64_t value = integer(name, fallback);
  expect(value > 0 && value <= INT32_MAX,
         "the attribute " + quote(name) + " must be from 1 to 2^31 - 1");
  return value;
}

double Node::real(StringRef name, std::optional<double> fallback) const {
  const AttributeRecord *attribute = find(name, Kind::Reals, !fallback);
  return attribute ? only(attribute->reals, name) : fallback.value_or(0);
}

StringRef Node::text(StringRef name, std::optional<StringRef> fallback) const {
  const AttributeRecord *attribute = find(name, Kind::Texts, !fallback);
  return attribute ? only(attribute->texts, name) : fallback.value_or("");
}

StringRef Node::choice(StringRef name, ArrayRef<StringRef> choices) const {
  StringRef chosen = text(name, choices.front());
  if (!llvm::is_contained(choices, chosen))
    throw Error("the attribute " + quote(name) + " is " + quote(chosen.take_front(64)) +
                ", and must be one of " + llvm::join(choices, ", "));
  return chosen;
}

Type Node::type(StringRef name, Type fallback) const {
  int64_t code = integer(name, fallback ? std::optional<int64_t>(0) : std::nullopt);
  if (code == 0 && fallback)
    return fallback;
  return elementType(static_cast<DataType>(std::clamp<int64_t>(code, -1, INT32_MAX)),
                     *b.getContext());
}

Axes Node::integers(StringRef name) const {
  const AttributeRecord *attribute = find(name, Kind::Integers, false);
  return attribute ? Axes(AxesRef(attribute->integers)) : Axes();
}

Axes Node::integers(StringRef name, size_t count, int64_t fallback, int64_t least) const {
  Axes values = integers(name);
  if (values.empty())
    values.assign(count, fallback);
  if (values.size() != count ||
      llvm::any_of(values, [&](int64_t value) { return value < least || value > INT32_MAX; }))
    throw Error(llvm::formatv("the attribute '{0}' needs {1} numbers from {2} to 2^31 - 1", name,
                              count, least));
  return values;
}

ArrayRef<float> Node::reals(StringRef name) const {
  const AttributeRecord *attribute = find(name, Kind::Reals, false);
  return attribute ? ArrayRef(attribute->reals) : ArrayRef<float>();
}

ArrayRef<StringRef> Node::texts(StringRef name) const {
  const AttributeRecord *attribute = find(name, Kind::Texts, false);
  return attribute ? ArrayRef(attribute->texts) : ArrayRef<StringRef>();
}

const Graph &Node::subgraph(StringRef name) const { return *find(name, Kind::Graph, true)->graph; }

Axes Node::integersOrInput(StringRef name, size_t index) {
  return hasInput(index) ? knownIntegers(index) : integers(name);
}

void Node::require(const Dim &nonNegative, const Twine &problem) {
  translator.requirements.nonNegative(nonNegative, problem);
}

Dim Node::equate(const Dim &first, const Dim &second, const Twine &what) {
  if (first == second)
    return first;
  return translator.requirements.equate(
      first, second, what + " differ (" + first.str() + " and " + second.str() + ")");
}

Dim Node::divide(const Dim &extent, const Dim &divisor, const Twine &what) {
  if (std::optional<Dim> quotient = exactDiv(extent, divisor))
    return *quotient;
  std::string problem = (what + ": " + extent.str() + " is no multiple of " + divisor.str()).str();
  require(divisor - 1, problem);
  require(-mod(extent, max(divisor, 1)), problem);
  return floorDiv(extent, max(divisor, 1));
}

Tensor Node::fit(Tensor tensor, ShapeRef shape, const Twine &what) {
  Shape own = tensor.shape();
  if (ShapeRef(own) == shape)
    return tensor;
  std::string problem =
      (what + " has the shape " + toString(own) + " where " + toString(shape) + " is needed").str();
  expect(own.size() == shape.size(), problem);
  for (auto [extent, needed] : llvm::zip(own, shape))
    translator.requirements.equate(needed, extent, problem);
  return tensor.reshape(shape);
}

Shape Node::commonShape(ShapeRef first, ShapeRef second) {
  Shape shape(first.size() < second.size() ? second : first);
  for (auto [result, x, y] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(first), llvm::reverse(second))) {
    if (x == y || x == 1 || y == 1)
      result = x == 1 ? y : x;
    else
      result = translator.requirements.equate(
          x, y, "the shapes " + toString(first) + " and " + toString(second) + " do not broadcast");
  }
  return shape;
}

Tensor Node::stretch(Tensor tensor, ShapeRef shape) {
  Shape own = tensor.shape();
  if (ShapeRef(own) == shape)
    return tensor;
  if (own.size() > shape.size())
    throw Error("the shape " + toString(own) + " does not broadcast to " + toString(shape));
  for (auto [extent, target] : llvm::zip(llvm::reverse(own), llvm::reverse(shape)))
    if (extent != 1)
      extent = target;
  return fit(tensor, own, "a broadcast operand").broadcastTo(shape);
}

Tensors Node::broadcast(ArrayRef<Tensor> tensors) {
  Shape shape;
  for (Tensor tensor : tensors)
    shape = commonShape(shape, tensor.shape());
  return llvm::map_to_vector(tensors, [&](Tensor tensor) { return stretch(tensor, shape); });
}

void Node::checkRange(Tensor values, const Dim &first, const Dim &last, const Twine &what) {
  if (maxElements(values.shape()) == 0 || facts.bounds(values).within(first, last))
    return;
  Tensor valid = (values >= b.dim(first)) & (values <= b.dim(last));
  std::string range = "outside the range " + first.str() + " to " + last.str();
  if (DenseElementsAttr all = facts.constant(valid.reduce(Combiner::Min, allAxes(valid.rank())))) {
    if (all.getSplatValue<bool>())
      return;
    // A branch that never runs may hold anything.
    expect(translator.isInRegion(), what + " has a value " + range);
  }
  b.check(valid, values, record.label() + ": " + what + " has the value {}, " + range);
}

Tensor Node::checkedIndices(Tensor indices, const Dim &extent, size_t input, bool mayBeNegative) {
  translator.noteIndexLimit(indices, extent.lower());
  checkRange(indices, mayBeNegative ? -extent : 0, extent - 1, describeInput(input));
  if (!mayBeNegative || facts.bounds(indices).lower.lower() >= 0)
    return indices;
  return facts.simplify(select(indices < 0, indices + b.dim(extent), indices));
}

} // namespace gradc::importer
