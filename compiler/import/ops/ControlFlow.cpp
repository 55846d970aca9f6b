// If, Loop and Scan.
#include "compiler/import/ops/Bags.h"
#include "compiler/import/ops/Common.h"
#include "compiler/import/ops/TripCount.h"
#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr int64_t maxTripCount = int64_t{1} << 31;

Results ifOp(Node &n) {
  auto translate = [&](bool which) {
    return n.translator.translateGraph(n.subgraph(which ? "then_branch" : "else_branch"), {});
  };
  Tensor condition = n.scalarInput(0);
  if (std::optional<double> known = n.facts.uniform(condition))
    return translate(*known != 0);
  StringRef hint = n.facts.dims(condition)
                       ? " (the condition depends on a dimension: narrow its range with --dim)"
                       : "";
  Tensors first;
  return n.b.branch(
      condition, [&] { return first = translate(true); },
      [&] {
        Tensors second = translate(false);
        for (auto [value, other] : llvm::zip(second, first))
          value =
              n.fit(value, other.shape(),
                    "both branches must give one shape" + hint + ", but a result of else_branch");
        return second;
      });
}

/// Gives the first results of a body the shapes of the carried values.
Tensors keepShapes(Node &n, Tensors results, ArrayRef<Tensor> carried) {
  expect(results.size() >= carried.size(), "its body has too few outputs");
  for (auto [next, previous] : llvm::zip(results, carried))
    next = n.fit(next, previous.shape(), "a carried value must keep its shape, but the next one");
  return results;
}

Results loop(Node &n) {
  if (std::optional<BagLoop> bags = asBagLoop(n.translator.model, n.record))
    return reduceBags(n, *bags);
  Builder &b = n.b;
  const Graph &body = n.subgraph("body");
  Tensors carried = n.inputs(2);
  expect(body.inputs.size() == carried.size() + 2 && body.outputs.size() > carried.size(),
         "its body must take the iteration, the condition and the carried values, and give the "
         "last two");
  std::optional<Dim> exactTrips = findTripCount(n, body);
  bool runsInFull = exactTrips.has_value();
  Tensor limit = runsInFull      ? b.dim(*exactTrips)
                 : n.hasInput(0) ? n.scalarInput(0).convert(b.getI64Type())
                                 : b.dim(INT64_MAX);
  Dim trips = exactTrips.value_or(max(n.facts.bounds(limit).upper, 0));
  bool isCutOff = trips.upper() > maxTripCount;
  if (isCutOff) {
    std::optional<int64_t> most = n.options().maxIterations;
    expect(most && *most <= maxTripCount && !runsInFull,
           n.hasInput(0)
               ? "its trip count " + quote(n.translator.model.values[n.record.input(0)].name) +
                     " has no bound below 2^31; give --max-iterations, or fix it with --const"
               : "it has no trip count and its condition is not that of a counter, but a loop must "
                 "be bounded; give --max-iterations");
    trips = *most;
  }
  Tensor yes = b.scalar(1, b.getI1Type());
  Tensor proceed = n.hasInput(1) ? n.scalarInput(1) : yes;

  // Yields the condition, the carried values and the slices.
  auto iterate = [&](Tensor iteration, ArrayRef<Tensor> values) {
    Tensors arguments = {iteration, yes};
    llvm::append_range(arguments, values);
    Tensors results = n.translator.translateBody(body, arguments, iteration);
    expect(product(results[0].shape()) == 1, "the condition of its body must have one element");
    arguments[1] = results[0] = n.hasInput(1) ? results[0].reshape({}) : yes;
    return keepShapes(n, results, ArrayRef(arguments).drop_front());
  };
  if (runsInFull)
    return b.loop(trips, carried, b.iota({trips}, 0),
                  [&](ArrayRef<Tensor> values, ArrayRef<Tensor> slices) {
                    n.facts.assumeBounds(slices[0], {0, trips - 1});
                    return Tensors(llvm::drop_begin(iterate(slices[0], values)));
                  });

  // It also carries how many iterations have run, and the condition. The others do nothing.
  carried.insert(carried.begin(), {b.dim(0), proceed});
  Tensors results = b.loop(trips, carried, b.iota({trips}, 0),
                           [&](ArrayRef<Tensor> values, ArrayRef<Tensor> slices) {
                             Tensor iteration = slices[0];
                             n.facts.assumeBounds(iteration, {0, trips - 1});
                             Tensors next;
                             return b.branch(
                                 values[1] & (iteration < limit),
                                 [&] {
                                   next = iterate(iteration, values.drop_front(2));
                                   next.insert(next.begin(), iteration + 1);
                                   return next;
                                 },
                                 [&] {
                                   Tensors same(values);
                                   for (Tensor slice : ArrayRef(next).drop_front(values.size()))
                                     same.push_back(slice.filled(0));
                                   return same;
                                 });
                           });
  if (isCutOff)
    b.check(~(results[1] & (results[0] < limit)), results[0],
            n.record.label() + ": it has not ended after {} iterations; raise --max-iterations");
  if (results.size() > carried.size()) {
    Dim done = bindExtent(results[0], n.translator.nameExtent(n.record), 0, trips.upper());
    for (Tensor &stacked : MutableArrayRef(results).drop_front(carried.size()))
      stacked = stacked.sliceAxis(0, 0, done);
  }
  return Tensors(llvm::drop_begin(results, 2));
}

Tensors scanOver(Node &n, ArrayRef<Tensor> inputs, StringRef directionsName) {
  size_t count = n.positive("num_scan_inputs");
  expect(count <= inputs.size(), "num_scan_inputs is more than it has inputs");
  ArrayRef<Tensor> carried = inputs.drop_back(count);
  Axes axes = n.integers("scan_input_axes", count, 0, -maxRank);
  Axes directions = n.integers(directionsName, count, 0, 0);
  Tensors scanned;
  for (auto [input, axis, backwards] : llvm::zip(inputs.take_back(count), axes, directions)) {
    Tensor sequence = input.moveAxis(normalizeAxis(axis, input.rank()), 0);
    if (!scanned.empty())
      sequence =
          n.fit(sequence, withExtent(sequence.shape(), 0, scanned[0].extent(0)), "a scanned input");
    scanned.push_back(backwards != 0 ? sequence.flip({0}) : sequence);
  }
  Dim trips = scanned[0].extent(0);
  scanned.push_back(n.b.iota({trips}, 0));
  Tensors results =
      n.b.loop(trips, carried, scanned, [&](ArrayRef<Tensor> values, ArrayRef<Tensor> slices) {
        Tensors arguments(values);
        llvm::append_range(arguments, slices.drop_back());
        return keepShapes(
            n, n.translator.translateBody(n.subgraph("body"), arguments, slices.back()), values);
      });

  MutableArrayRef<Tensor> stacked = MutableArrayRef(results).drop_front(carried.size());
  axes = n.integers("scan_output_axes", stacked.size(), 0, -maxRank);
  directions = n.integers("scan_output_directions", stacked.size(), 0, 0);
  for (auto [output, axis, backwards] : llvm::zip(stacked, axes, directions))
    output = (backwards != 0 ? output.flip({0}) : output)
                 .moveAxis(0, normalizeAxis(axis, output.rank()));
  return results;
}

/// In opset 8 every tensor has a batch axis first.
Results batchedScan(Node &n) {
  expect(!n.hasInput(0), "sequence_lens is not supported; convert the model to opset 9 or later");
  return n.b.loop(
      n.input(1).extent(0), {}, n.inputs(1),
      [&](ArrayRef<Tensor>, ArrayRef<Tensor> sample) { return scanOver(n, sample, "directions"); });
}

} // namespace

OpRows controlFlowOps() {
  return {
      {"If", 1, 1, ifOp},
      {"Loop", 1, variadic, loop},
      {"Scan", 8, variadic, batchedScan},
      {"Scan", 9, variadic,
       [](Node &n) -> Results { return scanOver(n, n.inputs(), "scan_input_directions"); }},
  };
}

} // namespace gradc::importer
