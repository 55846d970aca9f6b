// The gather and scatter families.
#include "compiler/import/ops/Common.h"
#include "dialects/graph/FusedBuilder.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// Indices that are known and evenly spaced select a view, whose gradient needs no scatter.
Tensor asView(Node &n, Tensor x, Tensor indices, int64_t axis) {
  std::optional<Shape> places =
      maxElements(indices.shape()) <= maxLiteralElements ? n.facts.dims(indices) : std::nullopt;
  if (!places || places->empty())
    return {};
  Dim extent = x.extent(axis);
  for (Dim &place : *places) {
    place += place.upper() < 0 ? extent : 0;
    if (place.lower() < 0 || !provablyLess(place, extent))
      return {};
  }
  Dim step = places->size() > 1 ? (*places)[1] - (*places)[0] : 1;
  for (auto [i, place] : llvm::enumerate(*places))
    if (!step.isStatic() || step == 0 || place != places->front() + step * static_cast<int64_t>(i))
      return {};
  Shape shape = x.shape();
  Shape own = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), own.begin(), own.end());
  return x.sliceAxis(axis, places->front(), std::ssize(*places), step.constant()).reshape(shape);
}

Results gather(Node &n) {
  Tensor x = n.input(0);
  int64_t axis = n.axis(x.rank(), 0);
  Tensor indices = n.indexInput(1);
  if (const Marks &marks = n.record.marks;
      (marks.paddingRow || marks.scalesByFrequency || marks.isSparse) && axis == 0 &&
      x.rank() == 2 && x.isFloat())
    return embedding(x, n.checkedIndices(indices, x.extent(0), 1),
                     {marks.paddingRow.value_or(-1), marks.scalesByFrequency, marks.isSparse});
  if (Tensor view = asView(n, x, indices, axis))
    return view;
  return take(x, n.checkedIndices(indices, x.extent(axis), 1), axis);
}

/// How the elements of a tensor of `shape` find their places in another. See graph.gather.
struct Addressing {
  Shape shape;
  Tensors indices;
  Axes axes;
};

Addressing byElements(Node &n, Tensor x) {
  int64_t axis = n.axis(x.rank(), 0);
  n.input(1, x.rank(), x.rank());
  Tensor indices = n.checkedIndices(n.indexInput(1), x.extent(axis), 1);
  Addressing addressing{indices.shape()};
  for (int64_t i = 0; i < x.rank(); ++i) {
    bool aligned = i != axis && indices.extent(i) == x.extent(i);
    addressing.axes.push_back(aligned ? i : -1);
    if (i != axis)
      n.require(x.extent(i) - indices.extent(i),
                "the indices are longer than the data on axis " + Twine(i));
    if (!aligned)
      addressing.indices.push_back(i == axis ? indices : n.b.iota(indices.shape(), i));
  }
  return addressing;
}

Addressing byTuples(Node &n, Tensor x) {
  int64_t last = n.input(1, 1, maxRank).rank() - 1;
  Tensor tuples = n.indexInput(1);
  int64_t batch = n.integer("batch_dims", 0);
  int64_t width = tuples.extent(last).asStatic().value_or(-1);
  expect(
      batch >= 0 && batch <= last && width >= 0 && batch + width <= x.rank(),
      "batch_dims and the last extent of the indices must be fixed and fit the rank of the data");
  Shape own = x.shape();
  Shape leading =
      joined(ShapeRef(own).take_front(batch), extentsAt(tuples.shape(), axesFrom(batch, last)));
  tuples = n.fit(tuples, joined(leading, {width}), n.describeInput(1));

  Addressing addressing{
      joined(leading, ShapeRef(own).drop_front(batch + width)), {}, allAxes(batch)};
  for (int64_t i = 0; i < width; ++i) {
    Tensor index = n.checkedIndices(pick(tuples, last, i), own[batch + i], 1);
    addressing.indices.push_back(index.broadcast(addressing.shape, allAxes(last)));
    addressing.axes.push_back(-1);
  }
  addressing.axes.append(axesFrom(last, std::ssize(addressing.shape)));
  return addressing;
}

template <Addressing (*Address)(Node &, Tensor)>
Results gatherBy(Node &n) {
  Addressing at = Address(n, n.input(0));
  return n.input(0).gather(at.shape, at.indices, at.axes);
}

template <Addressing (*Address)(Node &, Tensor)>
Results scatterBy(Node &n) {
  Tensor x = n.input(0);
  Addressing at = Address(n, x);
  Tensor updates = n.shapedInput(2, at.shape);
  StringRef reduction = n.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  auto combine = [&](Combiner kind, Tensor into, Tensor values) {
    return into.scatter(kind, values, at.indices, at.axes);
  };
  if (reduction == "mean") {
    Tensor wide = x.isFloat() ? widened(x) : x.convert(n.b.getI64Type());
    updates = updates.convert(wide.element());
    Tensor sum = combine(Combiner::Sum, wide, updates);
    Tensor counts = combine(Combiner::Sum, wide.filled(1), updates.filled(1));
    return ((x.isFloat() ? sum : sum - floorMod(sum, counts)) / counts).convert(x.element());
  }
  bool isBool = x.element().isInteger(1);
  Combiner kind = llvm::StringSwitch<Combiner>(reduction)
                      .Case("add", isBool ? Combiner::Max : Combiner::Sum)
                      .Case("mul", isBool ? Combiner::Min : Combiner::Product)
                      .Case("min", Combiner::Min)
                      .Case("max", Combiner::Max)
                      .Default(Combiner::Replace);
  return combine(kind, x, updates);
}

Results tensorScatter(Node &n) {
  Tensor cache = n.input(0, 2, maxRank);
  int64_t axis = n.axis(cache.rank(), -2);
  expect(axis != 0, "the axis must not be that of the batch");
  Dim capacity = cache.extent(axis);
  Dim length = n.input(1).extent(axis);
  Tensor update = n.shapedInput(1, withExtent(cache.shape(), axis, length));
  n.require(capacity - length, "the update is longer than the cache");
  Tensor starts = n.hasInput(2) ? n.fit(n.indexInput(2), {cache.extent(0)}, n.describeInput(2))
                                : n.b.splat({cache.extent(0)}, 0, n.b.getI64Type());
  Tensor index = starts.broadcast(update.shape(), {0}) + n.b.iota(update.shape(), axis);
  if (n.choice("mode", {"linear", "circular"}) == "circular")
    index = floorMod(index, n.b.dim(capacity));
  else
    n.checkRange(starts, 0, capacity - length, n.describeInput(2));
  Axes axes = allAxes(cache.rank());
  axes[axis] = -1;
  return cache.scatter(Combiner::Replace, update, index, axes);
}

Results reverseSequence(Node &n) {
  Tensor x = n.input(0, 2, maxRank);
  int64_t time = n.axis(2, 0, "time_axis");
  int64_t batch = n.axis(2, 1, "batch_axis");
  expect(time != batch, "the time and batch axes must differ");
  Tensor lengths = n.fit(n.indexInput(1), {x.extent(batch)}, n.describeInput(1));
  n.checkRange(lengths, 0, x.extent(time), n.describeInput(1));
  lengths = lengths.broadcast(x.shape(), batch);
  Tensor step = n.b.iota(x.shape(), time);
  Axes axes = allAxes(x.rank());
  axes[time] = -1;
  return x.gather(x.shape(), select(step < lengths, lengths - 1 - step, step), axes);
}

Results topK(Node &n) {
  Tensor x = n.input(0);
  int64_t axis = n.axis(x.rank(), -1);
  Dim k = n.opset() < 10 ? n.integer("k") : n.knownDim(1);
  n.require(x.extent(axis) - k, "k is larger than the axis");
  Tensor order = x.sortIndices(axis, n.flag("largest", true)).sliceAxis(axis, 0, k);
  Axes axes = allAxes(x.rank());
  axes[axis] = -1;
  return {x.gather(order.shape(), order, axes), order};
}

} // namespace

OpRows indexingOps() {
  return {
      {"Gather", 1, 2, gather},
      {"GatherElements", 11, 2, gatherBy<byElements>},
      {"GatherND", 11, 2, gatherBy<byTuples>},
      {"ReverseSequence", 10, 2, reverseSequence},
      {"Scatter", 9, 3, scatterBy<byElements>},
      {"ScatterElements", 11, 3, scatterBy<byElements>},
      {"ScatterND", 11, 3, scatterBy<byTuples>},
      {"TensorScatter", 24, 3, tensorScatter},
      {"TopK", 1, 2, topK},
  };
}

} // namespace gradc::importer
