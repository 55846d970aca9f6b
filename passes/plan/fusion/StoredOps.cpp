#include "passes/plan/fusion/StoredOps.h"

#include "dialects/graph/Builder.h"
#include "dialects/graph/OpKinds.h"
#include "passes/plan/fusion/OverlapAdd.h"
#include "passes/plan/fusion/Views.h"

using namespace mlir;
using gradc::graph::BinaryKind;
using gradc::graph::Combiner;
using gradc::graph::elementOf;
using gradc::graph::shapeOf;

namespace gradc::plan {
namespace {

using Kind = Statement::Kind;

Statement statementFor(Kind kind, const Expr &target, const Expr &value, Combiner combiner) {
  return {.kind = kind,
          .buffer = target->buffer,
          .place = target->place,
          .value = value,
          .extraOffset = target->isLoad() ? nullptr : target->operands.front(),
          .combiner = combiner,
          .overwrites = kind == Kind::Accumulate};
}

/// The order of the axes in `kept`, renumbered, that `order` implies.
Axes restrictOrder(AxesRef order, AxesRef kept) {
  Axes result;
  for (int64_t axis : order)
    if (const int64_t *found = llvm::find(kept, axis); found != kept.end())
      result.push_back(found - kept.begin());
  return result;
}

Expr store(Storage &storage, graph::ReduceOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op.getInput());
  int64_t rank = std::ssize(shape);
  Axes kept = graph::otherAxes(op.getAxes(), rank);
  Expr result = storage.allocate(shapeOf(op), elementOf(op),
                                 restrictOrder(layoutFor(operands[0], shape), kept));
  storage.run(statementFor(Kind::Reduce, spreadView(result, kept, rank), operands[0], op.getKind()),
              shape, op.getAxes());
  return result;
}

Expr store(Storage &storage, graph::ContractOp op, ArrayRef<Expr> operands) {
  Shape extents = loopExtentsOf(op);
  Axes parallel = graph::allAxes(graph::rankOf(op));
  std::array loops = {op.getLhsLoops(), op.getRhsLoops()};
  int64_t count = std::ssize(extents);
  bool tiled = isTiled(op);
  auto factor = [&](int i) {
    return spreadView(tiled && !isConvertedOnRead(operands[i])
                          ? storage.realize(operands[i], shapeOf(op->getOperand(i)))
                          : operands[i],
                      loops[i], count);
  };
  Expr lhs = factor(0);
  Expr product = binaryExpr(BinaryKind::Mul, lhs, factor(1));
  Expr result = storage.allocate(shapeOf(op), elementOf(op));
  storage.run(
      statementFor(Kind::Reduce, spreadView(result, parallel, count), product, Combiner::Sum),
      extents, graph::otherAxes(parallel, count), tiled);
  return result;
}

Expr store(Storage &storage, graph::ScanOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op);
  Expr result = storage.allocate(shape, elementOf(op), layoutFor(operands[0], shape));
  storage.run(statementFor(Kind::Scan, result, operands[0], op.getKind()), shape,
              static_cast<int64_t>(op.getAxis()));
  return result;
}

Expr store(Storage &storage, graph::SortOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op);
  Expr result = storage.allocate(shape, elementOf(op));
  Statement sort = statementFor(Kind::Sort, result, storage.realize(operands[0], shape), {});
  sort.descending = op.getDescending();
  storage.run(sort, shape, static_cast<int64_t>(op.getAxis()));
  return result;
}

Expr store(Storage &storage, graph::ConcatOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op);
  auto [largest, value] =
      *llvm::max_element(llvm::zip(op.getInputs(), operands), [](const auto &a, const auto &b) {
        return graph::maxElements(shapeOf(std::get<0>(a))) <
               graph::maxElements(shapeOf(std::get<0>(b)));
      });
  Expr result = storage.allocate(op, layoutFor(value, shapeOf(largest)));
  Shape starts(shape.size());
  for (auto [input, part] : llvm::zip(op.getInputs(), operands)) {
    Shape extents = shapeOf(input);
    Expr target = sliceView(result, starts, Axes(shape.size(), 1));
    if (!part->isLoad() || part->buffer != target->buffer ||
        part->place.offset != target->place.offset)
      storage.assign(target, part, extents);
    starts[op.getAxis()] += extents[op.getAxis()];
  }
  return result;
}

Expr store(Storage &storage, graph::PadOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op);
  Shape inner = shapeOf(op.getInput());
  int64_t rank = std::ssize(shape);
  Axes order = layoutFor(operands[0], inner);
  Expr result = storage.allocate(shape, elementOf(op), order);
  Expr fill = spreadView(operands[1], {}, rank);

  Axes ones(rank, 1);
  // An empty input may lie anywhere, so only one that cannot be empty has borders.
  bool framed = op.getSteps() == AxesRef(ones) &&
                llvm::all_of(inner, [](const Dim &extent) { return extent.lower() > 0; });
  if (!framed) {
    storage.assign(result, fill, shape);
  } else {
    Shape starts(rank);
    Shape extents = shape;
    for (int64_t axis : order) {
      Dim end = op.getStarts()[axis] + inner[axis];
      for (const auto &[from, to] :
           {std::pair(Dim(0), op.getStarts()[axis]), std::pair(end, shape[axis])}) {
        starts[axis] = from;
        extents[axis] = to - from;
        storage.assign(sliceView(result, starts, ones), fill, extents);
      }
      starts[axis] = op.getStarts()[axis];
      extents[axis] = inner[axis];
    }
  }
  storage.assign(sliceView(result, op.getStarts(), op.getSteps()), operands[0], inner, !framed);
  return result;
}

Expr store(Storage &storage, graph::OverlapAddOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op);
  Shape loops = shapeOf(op.getInput());
  size_t count = op.getStrides().size();
  size_t leading = shape.size() - count;
  bool overlaps = false;
  bool covers = true;
  for (size_t i = 0; i < count; ++i) {
    const Dim &taps = loops[shape.size() + i];
    int64_t stride = op.getStrides()[i];
    overlaps |= !provablyLess((taps - 1) * op.getDilations()[i], stride) && loops[leading + i] != 1;
    covers &= loops[leading + i] * taps == shape[leading + i];
  }
  Expr result = storage.allocate(
      shape, elementOf(op),
      restrictOrder(layoutFor(operands[0], loops), graph::allAxes(std::ssize(shape))));
  if (Expr sums =
          overlaps && !storage.facts.fastScatters ? collectWindows(op, operands[0]) : nullptr) {
    storage.assign(result, sums, shape);
    return result;
  }
  if (overlaps || !covers)
    storage.assign(result, constantExpr(graph::identityOf(Combiner::Sum, elementOf(op))), shape);
  Expr windows = windowsView(result, op.getStrides(), op.getDilations());
  if (overlaps)
    storage.run(statementFor(Kind::Accumulate, windows, operands[0], Combiner::Sum), loops,
                graph::otherAxes(graph::allAxes(static_cast<int64_t>(leading)), std::ssize(loops)));
  else
    storage.assign(windows, operands[0], loops, !covers);
  return result;
}

Expr store(Storage &storage, graph::ScatterOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op);
  Shape loops = shapeOf(op.getUpdates());
  int64_t rank = std::ssize(loops);
  Expr result = storage.allocate(shape, elementOf(op), layoutFor(operands[0], shape));
  storage.assign(result, operands[0], shape);
  // Updates that differ along an axis that is not indexed cannot meet.
  if (graph::maxElements(shape) > 0)
    storage.run(
        statementFor(Kind::Accumulate,
                     indexedElement(result, shape, operands.drop_front(2), op.getAxes(), rank),
                     operands[1], op.getKind()),
        loops, graph::otherAxes(op.getAxes(), rank));
  return result;
}

Expr store(Storage &storage, PlaceOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op);
  Expr result = storage.allocate(shape, elementOf(op));
  auto number = [&](int64_t value) { return indexExpr(op.getContext(), {value, Shape(1)}); };
  storage.assign(result, number(-1), shape);
  Statement statement =
      statementFor(Kind::Accumulate, indexedElement(result, shape, operands[1], -1, 1), operands[0],
                   Combiner::Replace);
  statement.guard = compareExpr(graph::Comparison::Ge, operands[1], number(0));
  if (graph::maxElements(shape) > 0)
    storage.run(statement, shapeOf(op.getValues()));
  return result;
}

} // namespace

bool isTiled(graph::ContractOp op) {
  // Tiles pay where each element of either operand is used several times.
  Shape extents = shapeOf(op);
  auto usesOf = [&](AxesRef loops) {
    return graph::maxElements(
        graph::extentsAt(extents, graph::otherAxes(loops, std::ssize(extents))));
  };
  // Where the result runs along a loop that both have, as in a depthwise convolution, so do they.
  // Tiles would have to gather.
  int64_t last = std::ssize(extents) - 1;
  while (last >= 0 && extents[last] == 1)
    --last;
  bool shared =
      llvm::is_contained(op.getLhsLoops(), last) && llvm::is_contained(op.getRhsLoops(), last);
  constexpr int64_t fewUses = 16;
  return isa<FloatType>(elementOf(op)) && graph::maxElements(shapeOf(op.getLhs())) > 0 &&
         std::min(usesOf(op.getLhsLoops()), usesOf(op.getRhsLoops())) > (shared ? fewUses : 1);
}

bool isDequantized(const Expr &operand) {
  return operand->kind == ExprNode::Kind::Convert ? isDequantized(operand->operands.front())
                                                  : static_cast<bool>(operand->quantization);
}

bool isConvertedOnRead(const Expr &operand) {
  if (isDequantized(operand))
    return true;
  if (operand->kind != ExprNode::Kind::Convert)
    return false;
  const Expr &source = operand->operands.front();
  if (operand->type.isBF16())
    return source->isLoad() && source->type.isF32() && source->buffer->kind == Buffer::Kind::Slot &&
           source->buffer->slot == graph::Slot::Parameter;
  return graph::isWidening(source->type, operand->type) &&
         (source->isLoad() || isConvertedOnRead(source));
}

Expr storeResult(Storage &storage, Operation *op, ArrayRef<Expr> operands) {
  using namespace graph;
  return TypeSwitch<Operation *, Expr>(op)
      .Case<ReduceOp, ContractOp, ScanOp, graph::SortOp, ConcatOp, PadOp, OverlapAddOp, ScatterOp,
            PlaceOp>([&](auto typed) { return store(storage, typed, operands); })
      .Default([](Operation *) { return nullptr; });
}

Expr indexedElement(const Expr &table, ShapeRef tableShape, ArrayRef<Expr> indices, AxesRef axes,
                    int64_t rank) {
  auto number = [&](const Dim &value) {
    return indexExpr(table->type.getContext(), {value, Shape(rank)});
  };
  Affine place{table->place.offset, Shape(rank)};
  Expr offset;
  for (auto [axis, extent, stride] : llvm::zip_equal(axes, tableShape, table->place.strides)) {
    if (axis >= 0) {
      place.strides[axis] = stride;
      continue;
    }
    Expr index = binaryExpr(BinaryKind::Min, indices.consume_front(), number(extent - 1));
    index = binaryExpr(BinaryKind::Max, index, number(0));
    if (stride != 1)
      index = binaryExpr(BinaryKind::Mul, index, number(stride));
    offset = offset ? binaryExpr(BinaryKind::Add, offset, index) : index;
  }
  if (!offset)
    return loadExpr(table->buffer, place);
  return makeExpr({.kind = ExprNode::Kind::Gather,
                   .type = table->type,
                   .operands = {offset},
                   .buffer = table->buffer,
                   .place = place});
}

} // namespace gradc::plan
