#include "passes/plan/fusion/EntryScheduler.h"

#include "dialects/graph/Builder.h"
#include "dialects/graph/OpKinds.h"
#include "passes/plan/Passes.h"
#include "passes/plan/fusion/StoredOps.h"
#include "passes/plan/fusion/Views.h"
#include "passes/plan/fusion/WholeOps.h"

using namespace mlir;
using gradc::graph::elementOf;
using gradc::graph::shapeOf;
using gradc::graph::Slot;

namespace gradc::plan {

using Kind = ExprNode::Kind;

EntryScheduler::EntryScheduler(graph::EntryOp entry)
    : storage(graph::targetOf(entry)), policy(entry, storage.facts),
      pauses(llvm::any_of(entry.getOps<graph::CutOp>(),
                          [](graph::CutOp cut) { return !cut.getForHost(); })) {
  for (graph::DeclareOp parameter : declarationsOf(entry.getParentOp(), Slot::Parameter))
    storageOrders[parameter.getNameAttr()] = storageOrderOf(parameter);
  entry.walk([&](Operation *op) {
    if (isa<graph::CheckOp, graph::HostOp, graph::CutOp>(op))
      lastFallible = entry.getBody()->findAncestorOpInBlock(*op);
  });
  storage.schedule = &schedules.emplace_back().schedule;
  for (Operation &op : *entry.getBody())
    visit(&op);
  finishPartition();
  for (Partition &partition : llvm::reverse(schedules))
    partition.schedule.finish();
}

void EntryScheduler::finishPartition() {
  storage.assignRows(std::exchange(rowWrites, {}));
  storage.assignAll(writes);
  writes.clear();
}

void EntryScheduler::define(Value value, Expr expr) {
  // A copy for the host is made here, since its own partition runs on one thread.
  if (llvm::any_of(value.getUsers(), llvm::IsaPred<graph::HostOp>))
    expr = storage.rowMajor(expr, shapeOf(value));
  if (llvm::any_of(value.getUsers(), llvm::IsaPred<graph::ConvOp>))
    expr = forConvolution(storage, expr, shapeOf(value));
  exprs[value] =
      policy.stores(value, expr) ? storage.realize(expr, shapeOf(value)) : std::move(expr);
}

SmallVector<Expr> EntryScheduler::exprsOf(ValueRange values) const {
  return llvm::map_to_vector(values, [&](Value value) { return exprs.at(value); });
}

Expr EntryScheduler::realized(Value value) {
  return storage.realize(exprs.at(value), shapeOf(value));
}

Expr EntryScheduler::slot(Slot slot, StringAttr name, Type type) {
  Shape shape = shapeOf(type);
  Buffer *&buffer = slots[{static_cast<unsigned>(slot), name}];
  if (!buffer)
    buffer = storage.add({.kind = Buffer::Kind::Slot,
                          .element = elementOf(type),
                          .shape = shape,
                          .slot = slot,
                          .name = name});
  using enum Slot;
  auto order = storageOrders.find(name);
  bool permuted = order != storageOrders.end() &&
                  llvm::is_contained({Parameter, Gradient, FirstMoment, SecondMoment}, slot);
  return loadExpr(buffer,
                  {0, permuted ? denseStrides(shape, order->second) : rowMajorStrides(shape)});
}

Expr EntryScheduler::elementwise(Operation *op) {
  auto apply = [&](Kind kind, auto function) {
    return makeExpr({.kind = kind,
                     .type = elementOf(op->getResult(0)),
                     .operands = llvm::map_to_vector<2>(op->getOperands(),
                                                        [&](Value v) { return exprs.at(v); }),
                     .function = static_cast<uint32_t>(function),
                     .origin = op->getLoc()});
  };
  return TypeSwitch<Operation *, Expr>(op)
      .Case([&](graph::UnaryOp unary) { return apply(Kind::Unary, unary.getKind()); })
      .Case([&](graph::BinaryOp binary) { return apply(Kind::Binary, binary.getKind()); })
      .Case([&](graph::CompareOp compare) { return apply(Kind::Compare, compare.getKind()); })
      .Case([&](graph::SelectOp) { return apply(Kind::Select, 0); })
      .Case([&](graph::ConvertOp convert) {
        // Views may lie between a widening and the rounding that undoes it.
        const Expr &input = exprs.at(convert.getInput());
        bool undoes = input->kind == Kind::Convert &&
                      input->operands[0]->type == elementOf(convert) &&
                      graph::isWidening(elementOf(convert), input->type);
        return undoes ? input->operands[0] : apply(Kind::Convert, 0);
      })
      .Case([&](graph::RandomOp) { return apply(Kind::Random, 0); })
      .Default([](Operation *) { return nullptr; });
}

Expr EntryScheduler::view(Operation *op) {
  Shape shape = shapeOf(op->getResult(0));
  int64_t rank = std::ssize(shape);
  Expr input = op->getNumOperands() > 0 ? exprs.at(op->getOperand(0)) : nullptr;
  return TypeSwitch<Operation *, Expr>(op)
      .Case([&](graph::ReadOp read) {
        return slot(read.getSlot(), read.getNameAttr(), read.getType());
      })
      .Case([&](graph::ConstantOp constant) {
        if (TypedAttr value = graph::splatValue(constant))
          return constantExpr(value);
        Buffer *table = storage.add({.kind = Buffer::Kind::Constant,
                                     .element = elementOf(constant),
                                     .shape = shape,
                                     .contents = constant.getValue()});
        return loadExpr(table, {0, rowMajorStrides(shape)});
      })
      .Case([&](graph::DimOp dim) { return indexExpr(op->getContext(), {dim.getValue()[0], {}}); })
      .Case([&](graph::IotaOp iota) {
        Affine place{0, Shape(rank)};
        place.strides[iota.getAxis()] = 1;
        return indexExpr(op->getContext(), place);
      })
      .Case([&](graph::BroadcastOp broadcast) {
        return spreadView(input, broadcast.getAxes(), rank);
      })
      .Case([&](graph::TransposeOp transpose) {
        return spreadView(input, graph::inversePermutation(transpose.getPermutation()), rank);
      })
      .Case([&](graph::SliceOp slice) {
        return sliceView(input, slice.getStarts(), slice.getSteps());
      })
      .Case([&](graph::WindowsOp windows) {
        return windowsView(input, windows.getStrides(), windows.getDilations());
      })
      .Case([&](graph::ReshapeOp reshape) {
        Shape from = shapeOf(reshape.getInput());
        Expr result = reshapeView(input, from, shape);
        return result ? result : reshapeView(storage.copy(input, from), from, shape);
      })
      .Case([&](graph::GatherOp gather) {
        Shape table = shapeOf(gather.getInput());
        if (graph::maxElements(table) == 0)
          return constantExpr(graph::identityOf(graph::Combiner::Sum, input->type));
        return indexedElement(input, table, exprsOf(gather.getIndices()), gather.getAxes(), rank);
      })
      .Case([&](DequantizeOp dequantize) { return dequantized(dequantize); })
      .Default([](Operation *) { return nullptr; });
}

Expr EntryScheduler::dequantized(DequantizeOp op) {
  ExprNode matrix{.kind = Kind::Dequantized,
                  .type = elementOf(op),
                  .place = {0, rowMajorStrides(shapeOf(op))},
                  .quantization = op.getQuantization(),
                  .origin = op.getLoc()};
  for (Value operand : op.getOperands()) {
    Shape shape = shapeOf(operand);
    Expr table = exprs.at(operand);
    if (!table->isLoad() || !liesAs(table->place.strides, rowMajorStrides(shape), shape))
      table = storage.copy(table, shape);
    matrix.operands.push_back(makeExpr({.kind = Kind::Table,
                                        .type = table->type,
                                        .buffer = table->buffer,
                                        .place = {table->place.offset, Shape(2)},
                                        .length = product(shape)}));
  }
  return makeExpr(std::move(matrix));
}

/// Lets later users read a value inside its padded copy, so that it is stored only once.
void EntryScheduler::adoptPaddedCopy(graph::PadOp op) {
  Value input = op.getInput();
  Expr &expr = exprs.find(input)->second;
  bool handedIn = expr->isLoad() && expr->buffer->kind != Buffer::Kind::Temporary;
  if (input.getParentBlock() == op->getBlock() && expr->kind != Kind::Constant && !handedIn &&
      llvm::all_of(op.getSteps(), [](int64_t step) { return step == 1; }))
    expr = sliceView(exprs.at(op), op.getStarts(), op.getSteps());
}

void EntryScheduler::write(graph::WriteOp op) {
  if (delivered.contains(op.getValue()))
    return;
  Expr target = slot(op.getSlot(), op.getNameAttr(), op.getValue().getType());
  Expr value = exprs.at(op.getValue());
  Shape shape = shapeOf(op.getValue());
  // An output that is stored anyway lives in the caller's memory from the start.
  if (op.getSlot() == Slot::Output && !pauses && isRowMajor(value, shape) &&
      value->buffer->kind == Buffer::Kind::Temporary &&
      product(value->buffer->shape) == product(shape))
    *value->buffer = *target->buffer;
  else
    writes.push_back({target, value, shape, op.getLoc()});
}

void EntryScheduler::writeRows(graph::WriteRowsOp op) {
  Expr rows = spreadView(exprs.at(op.getRows()), 0, 2);
  Expr element = indexedElement(slot(op.getSlot(), op.getNameAttr(), op.getTable()),
                                shapeOf(op.getTable()), rows, {-1, 1}, 2);
  Statement statement{
      .kind = Statement::Kind::Accumulate,
      .buffer = element->buffer,
      .place = element->place,
      .value = exprs.at(op.getValue()),
      .extraOffset = element->operands.front(),
      .guard = compareExpr(graph::Comparison::Ge, rows, indexExpr(op.getContext(), {0, Shape(2)})),
      .combiner = graph::Combiner::Replace,
      .origin = op.getLoc()};
  rowWrites.push_back({statement, element, shapeOf(op.getValue())});
}

void EntryScheduler::visit(Operation *op) {
  storage.origin = op->getLoc();
  storage.timing = op->hasAttr(repeatMark)        ? Timing::Late
                   : storage.facts.bandwidthBound ? Timing::WithSiblings
                                                  : Timing::Usual;
  if (auto whole = dyn_cast<graph::WriteOp>(op)) {
    write(whole);
  } else if (auto rows = dyn_cast<graph::WriteRowsOp>(op)) {
    writeRows(rows);
  } else if (auto tiles = dyn_cast<graph::TilesOp>(op)) {
    schedule(tiles);
  } else if (auto check = dyn_cast<graph::CheckOp>(op)) {
    auto step = std::make_unique<Step>();
    step->op = op;
    step->operands = {realized(check.getCondition()), realized(check.getWitness())};
    storage.schedule->add(std::move(step));
  } else if (auto cut = dyn_cast<graph::CutOp>(op)) {
    if (!cut.getForHost())
      saveAcross(cut);
    finishPartition();
    schedules.back().end = cut;
    storage.schedule = &schedules.emplace_back().schedule;
  } else if (auto host = dyn_cast<graph::HostOp>(op)) {
    schedule(host);
  } else if (auto binding = dyn_cast<graph::BindOp>(op)) {
    schedule(binding);
  } else if (auto branch = dyn_cast<graph::IfOp>(op)) {
    schedule(branch);
  } else if (auto loop = dyn_cast<graph::LoopOp>(op)) {
    schedule(loop);
  } else if (auto product = dyn_cast<MultiplyOp>(op); product && storage.facts.takesProducts) {
    schedule(product);
  } else if (op->getNumResults() != 1 || !exprs.contains(op->getResult(0))) {
    compute(op);
  }
}

void EntryScheduler::compute(Operation *op) {
  SmallVector<Expr> operands = exprsOf(op->getOperands());
  if (storage.facts.bandwidthBound)
    reservePlaces(op);
  SmallVector<Expr> results = storeWholeResults(storage, op, operands);
  if (results.empty()) {
    Expr result = elementwise(op);
    if (!result)
      result = view(op);
    if (!result)
      result = storeResult(storage, op, operands);
    if (!result)
      throw Error("'" + op->getName().getStringRef().str() +
                  "' has no kernel; run graph-decompose and plan-lower-convolutions first");
    results = {result};
  }
  for (auto [value, result] : llvm::zip_equal(op->getResults(), results))
    define(value, result);
  if (auto pad = dyn_cast<graph::PadOp>(op))
    adoptPaddedCopy(pad);
}

} // namespace gradc::plan
