#include "dialects/graph/SampleFlow.h"

#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace gradc::graph {
namespace {

using Kind = Flow::Kind;
constexpr StringLiteral mixes = "works across the samples";

} // namespace

bool SampleFlow::counts(const Dim &extent) const {
  bool found = false;
  if (const DimAtom *symbol = batch.asSymbol())
    extent.forEachSymbol([&](const DimAtom &atom) { found |= atom.name == symbol->name; });
  return found;
}

Dim SampleFlow::runOf(const Flow &flow, ShapeRef shape) {
  return flow.inner * product(shape.drop_front(flow.axis + 1));
}

std::optional<Flow> SampleFlow::fitRuns(const Dim &run, ShapeRef shape, int64_t axis,
                                        const Dim &samples) {
  Dim after = product(shape.drop_front(axis + 1));
  std::optional<Dim> inner = after == 0 || run == 0 ? std::nullopt : exactDiv(run, after);
  if (!inner || !exactDiv(shape[axis], *inner * samples))
    return std::nullopt;
  return Flow::along(axis, *inner);
}

Flow SampleFlow::join(const Flow &a, const Flow &b) const {
  const Flow &lesser = a.kind < b.kind ? a : b;
  const Flow &greater = a.kind < b.kind ? b : a;
  if (!greater.isPerSample() || lesser.kind == Kind::Shared || a == b)
    return greater;
  return combined(lesser.kind == Kind::Counting ? "uses the number or the order of the samples"
                                                : pairs);
}

Flow SampleFlow::joinAll(ValueRange tensors) const {
  Flow all;
  for (Value tensor : tensors)
    all = join(all, of(tensor));
  return all;
}

Flow SampleFlow::moved(Value tensor, function_ref<int64_t(int64_t)> to) const {
  Flow flow = of(tensor);
  if (!flow.isPerSample())
    return flow;
  flow.axis = to(flow.axis);
  return flow.axis < 0 ? combined(mixes) : flow;
}

Flow SampleFlow::across(Value tensor, AxesRef axes, bool dropsAxes) const {
  return moved(tensor, [&](int64_t axis) -> int64_t {
    auto before = llvm::count_if(axes, [&](int64_t other) { return other < axis; });
    return llvm::is_contained(axes, axis) ? -1 : axis - (dropsAxes ? before : 0);
  });
}

Flow SampleFlow::reshaped(ReshapeOp op) const {
  Flow flow = of(op.getInput());
  if (!flow.isPerSample())
    return flow;
  Shape shape = shapeOf(op);
  for (int64_t axis : allAxes(std::ssize(shape)))
    if (auto fitted = fitRuns(runOf(flow, shapeOf(op.getInput())), shape, axis, batch))
      return *fitted;
  return combined("scatters the elements of a sample");
}

Flow SampleFlow::broadcast(BroadcastOp op) const {
  Flow flow = moved(op.getInput(), [&](int64_t axis) { return op.getAxes()[axis]; });
  Shape shape = shapeOf(op);
  for (int64_t axis : otherAxes(op.getAxes(), std::ssize(shape))) {
    if (flow.kind == Kind::Shared && shape[axis] == batch)
      flow = Flow::along(axis);
    else if (flow.isPerSample() && counts(shape[axis]))
      flow = combined(pairs);
  }
  return flow;
}

Flow SampleFlow::derive(Operation *op) const {
  auto leading = [&](Value tensor, int64_t count) {
    return moved(tensor, [&](int64_t axis) { return axis < count ? axis : -1; });
  };
  auto windowed = [&](auto view, Value whole) {
    return leading(view.getInput(), rankOf(whole) - std::ssize(view.getStrides()));
  };
  auto part = [&](auto view) {
    return moved(view.getInput(), [&](int64_t axis) {
      bool isWhole = shapeOf(view)[axis] == shapeOf(view.getInput())[axis];
      return isWhole && view.getSteps()[axis] == 1 ? axis : -1;
    });
  };
  auto only = [&](Flow flow, Value shared) { return join(flow, leading(shared, 0)); };
  auto counting = [&](const Dim &extent) {
    return Flow{counts(extent) ? Kind::Counting : Kind::Shared};
  };
  return TypeSwitch<Operation *, Flow>(op)
      .Case<ConstantOp, ReadOp>([](auto) { return Flow(); })
      .Case([&](DimOp dim) { return counting(dim.getValue()[0]); })
      .Case([&](IotaOp iota) { return counting(shapeOf(iota)[iota.getAxis()]); })
      .Case<UnaryOp, BinaryOp, CompareOp, SelectOp, ConvertOp, StopGradientOp, ActivationOp,
            ScaledSumOp, BatchScaleOp, FeatureOp>([&](auto) { return joinAll(op->getOperands()); })
      // Every element gets a number of its own, whatever counts them.
      .Case([](RandomOp) { return Flow(); })
      .Case([&](BroadcastOp spread) { return broadcast(spread); })
      .Case([&](ReshapeOp reshape) { return reshaped(reshape); })
      .Case([&](TransposeOp transpose) {
        return moved(transpose.getInput(), [&](int64_t axis) {
          return inversePermutation(transpose.getPermutation())[axis];
        });
      })
      .Case([&](SliceOp slice) { return part(slice); })
      .Case([&](PadOp pad) { return join(part(pad), of(pad.getFill())); })
      .Case([&](ConcatOp concat) {
        Flow flow = joinAll(concat.getInputs());
        return flow.isPerSample() && std::cmp_equal(flow.axis, concat.getAxis()) ? combined(mixes)
                                                                                 : flow;
      })
      .Case<WindowsOp, WindowReduceOp>([&](auto view) { return windowed(view, view.getInput()); })
      .Case([&](OverlapAddOp sum) { return windowed(sum, sum); })
      .Case([&](ConvOp conv) { return only(leading(conv.getLhs(), 1), conv.getRhs()); })
      .Case([&](ReduceOp reduce) { return across(reduce.getInput(), reduce.getAxes(), true); })
      .Case<ScanOp, SortOp, SoftmaxOp>([&](auto along) {
        return across(along.getInput(), static_cast<int64_t>(along.getAxis()), false);
      })
      .Case([&](NormalizeOp norm) { return across(norm.getInput(), norm.getAxes(), false); })
      .Case([&](CrossEntropyOp loss) {
        return join(across(loss.getLogits(), static_cast<int64_t>(loss.getAxis()), true),
                    of(loss.getLabels()));
      })
      .Case([&](ContractOp product) {
        auto side = [&](Value operand, AxesRef loops) {
          return moved(operand, [&](int64_t axis) {
            return loops[axis] < rankOf(product) ? loops[axis] : -1;
          });
        };
        return join(side(product.getLhs(), product.getLhsLoops()),
                    side(product.getRhs(), product.getRhsLoops()));
      })
      .Case([&](GatherOp gather) {
        return join(moved(gather.getInput(), [&](int64_t axis) { return gather.getAxes()[axis]; }),
                    joinAll(gather.getIndices()));
      })
      .Case([&](ScatterOp scatter) {
        Flow updates = join(of(scatter.getUpdates()), joinAll(scatter.getIndices()));
        if (AxesRef axes = scatter.getAxes(); updates.isPerSample())
          updates = llvm::is_contained(axes, updates.axis)
                        ? Flow::along(llvm::find(axes, updates.axis) - axes.begin(), updates.inner)
                        : combined(mixes);
        return join(updates, moved(scatter.getInput(), [&](int64_t axis) {
                      return scatter.getAxes()[axis] < 0 ? -1 : axis;
                    }));
      })
      .Case([&](EmbeddingOp rows) { return only(of(rows.getIndices()), rows.getTable()); })
      .Case([&](LinearCrossEntropyOp loss) {
        Flow rows = join(across(loss.getInput(), 1, true), of(loss.getLabels()));
        return only(only(rows, loss.getWeight()), loss.getBias());
      })
      .Case([&](AttentionOp) {
        Flow flow = joinAll(op->getOperands());
        return flow.isPerSample() && flow.axis > 1 ? combined(mixes) : flow;
      })
      .Default([&](Operation *) {
        Flow flow = joinAll(op->getOperands());
        return flow.isPerSample() ? combined("is not compiled, and may work across the samples")
                                  : flow;
      });
}

void SampleFlow::followLoop(LoopOp loop) {
  Block &body = loop.getRegion().front();
  size_t carried = loop.getCarried().size();
  for (auto [slice, whole] : llvm::zip(body.getArguments().drop_front(carried), loop.getScanned()))
    flows[slice] = across(whole, int64_t{0}, true);
  for (auto [state, initial] : llvm::zip(body.getArguments(), loop.getCarried()))
    flows[state] = of(initial);

  ValueRange yielded = body.getTerminator()->getOperands();
  // A join only ever raises the kind, so this ends.
  for (bool changed = true; std::exchange(changed, false);) {
    for (Operation &op : body)
      follow(&op);
    for (auto [state, next] : llvm::zip(body.getArguments().take_front(carried), yielded)) {
      Flow joined = join(of(state), of(next));
      changed |= joined.kind != of(state).kind;
      flows[state] = joined;
    }
  }
  Flow trips{counts(loop.getTripCount()[0]) ? Kind::Counting : Kind::Shared};
  for (auto [index, result] : llvm::enumerate(loop.getResults()))
    flows[result] = join(index < carried ? of(body.getArgument(index))
                                         : moved(
                                               yielded[index], [](int64_t a) { return a + 1; }),
                         trips);
}

void SampleFlow::follow(Operation *op) {
  if (auto loop = dyn_cast<LoopOp>(op))
    return followLoop(loop);
  if (auto branch = dyn_cast<IfOp>(op)) {
    for (Region &region : op->getRegions())
      for (Operation &inner : region.front())
        follow(&inner);
    for (OpResult result : op->getResults()) {
      auto from = [&](Region &region) {
        return region.front().getTerminator()->getOperand(result.getResultNumber());
      };
      flows[result] = joinAll(
          {branch.getCondition(), from(branch.getThenRegion()), from(branch.getElseRegion())});
    }
    return;
  }
  for (Value result : op->getResults())
    flows[result] = derive(op);
  if (auto norm = dyn_cast<NormalizeOp>(op))
    for (Value statistic : {norm.getMean(), norm.getVariance()})
      flows[statistic] = statisticOf(norm);
}

void SampleFlow::followAll(Block &block) {
  for (Operation &op : block) {
    last = &op;
    if (op.getNumResults() != 1 || !flows.contains(op.getResult(0)))
      follow(&op);
  }
}

std::string SampleFlow::describe(const Flow &flow) {
  return describeNode(flow.op) + " " + flow.how.str();
}

void SampleFlow::followNewOps(Block &block, const void *node) {
  culprit = node;
  for (Operation &op :
       llvm::make_range(last ? std::next(last->getIterator()) : block.begin(), block.end())) {
    follow(&op);
    last = &op;
  }
}

} // namespace gradc::graph
