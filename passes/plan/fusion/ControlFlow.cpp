// The part of EntryScheduler that deals with host calls, branches, loops and the ends of
// partitions.
#include "passes/plan/fusion/EntryScheduler.h"

#include "dialects/graph/Builder.h"
#include "dialects/graph/Scalars.h"
#include "passes/plan/fusion/Views.h"

using namespace mlir;
using gradc::graph::elementOf;
using gradc::graph::shapeOf;
using gradc::graph::Slot;

namespace gradc::plan {
namespace {

/// Whether the caller may change it between partitions, though the entry means its first value.
bool isTransient(Slot slot, StringRef name) {
  return slot == Slot::Input || (slot == Slot::Setting && name != "loss_scale" &&
                                 name != "accumulate" && !name.starts_with(graph::part::scale));
}

/// Whether two views reach the same elements, perhaps with their axes in another order.
bool coincide(const Affine &a, ShapeRef extentsOfA, const Affine &b, ShapeRef extentsOfB) {
  auto axes = [](const Affine &place, ShapeRef extents) {
    return llvm::map_to_vector(llvm::zip(extents, place.strides), [](auto axis) {
      return std::pair(std::get<0>(axis), std::get<1>(axis));
    });
  };
  return a.offset == b.offset &&
         std::ranges::is_permutation(axes(a, extentsOfA), axes(b, extentsOfB));
}

} // namespace

Expr EntryScheduler::allocateResult(Value value) {
  Expr result = storage.allocate(shapeOf(value), elementOf(value));
  result->buffer->stored = true;
  return exprs[value] = result;
}

void EntryScheduler::scheduleBody(Region &region, Schedule &body, ArrayRef<Expr> targets,
                                  function_ref<void(size_t, Assignment &)> adjust) {
  Schedule *outer = std::exchange(storage.schedule, &body);
  for (Operation &op : region.front().without_terminator())
    visit(&op);
  Operation *yield = region.front().getTerminator();
  std::vector<Assignment> results;
  for (auto [target, value] : llvm::zip_equal(targets, yield->getOperands()))
    results.push_back({target, exprs.at(value), shapeOf(value), yield->getLoc()});
  if (adjust)
    for (auto [i, result] : llvm::enumerate(results))
      adjust(i, result);
  for (auto [result, value] : llvm::zip_equal(results, yield->getOperands()))
    if (delivered.contains(value))
      result.value = result.target;
  storage.assignAll(results);
  storage.schedule = outer;
}

void EntryScheduler::schedule(graph::HostOp op) {
  auto step = std::make_unique<Step>();
  step->op = op;
  for (Value input : op.getInputs())
    step->operands.push_back(storage.rowMajor(exprs.at(input), shapeOf(input)));
  for (Value result : op.getResults())
    step->results.push_back(allocateResult(result));
  storage.schedule->add(std::move(step));
}

void EntryScheduler::schedule(graph::BindOp op) {
  auto step = std::make_unique<Step>();
  step->op = op;
  step->operands = {realized(op.getValue())};
  storage.schedule->add(std::move(step));
}

void EntryScheduler::schedule(graph::IfOp op) {
  auto step = std::make_unique<Step>();
  step->op = op;
  step->operands = {realized(op.getCondition())};
  step->bodies.resize(2);
  auto results = llvm::map_to_vector(op.getResults(), [&](Value v) { return allocateResult(v); });
  for (auto [region, body] : llvm::zip(op.getRegions(), step->bodies))
    scheduleBody(*region, body, results);
  storage.schedule->add(std::move(step));
}

void EntryScheduler::schedule(graph::LoopOp op) {
  auto step = std::make_unique<Step>();
  step->op = op;
  step->bodies.resize(1);
  auto sliceOf = [&](const Expr &stacked, Value value) {
    Shape shape(ShapeRef(shapeOf(value)).drop_front());
    stacked->buffer->stored = true;
    Buffer *slice = storage.add({.kind = Buffer::Kind::Slice,
                                 .element = stacked->type,
                                 .shape = shape,
                                 .stacked = stacked->buffer,
                                 .loop = step.get()});
    return loadExpr(slice, {0, rowMajorStrides(shape)});
  };

  ArrayRef<BlockArgument> arguments = op.getRegion().getArguments();
  SmallVector<Expr> targets;
  for (auto [initial, result] : llvm::zip(op.getCarried(), op.getResults())) {
    targets.push_back(allocateResult(result));
    storage.assign(targets.back(), exprs.at(initial), shapeOf(initial));
    exprs[arguments.consume_front()] = targets.back();
  }
  for (Value scanned : op.getScanned()) {
    Expr stacked = storage.rowMajor(exprs.at(scanned), shapeOf(scanned));
    exprs[arguments.consume_front()] = sliceOf(stacked, scanned);
  }
  for (Value result : op.getResults().drop_front(targets.size()))
    targets.push_back(sliceOf(allocateResult(result), result));
  scheduleBody(op.getRegion(), step->bodies.front(), targets);
  storage.schedule->add(std::move(step));
}

Expr EntryScheduler::slotForPieces(graph::TilesOp op, OpResult result) {
  auto user = llvm::find_if(result.getUsers(), llvm::IsaPred<graph::WriteOp>);
  if (user == result.user_end() || op.getSummed()[result.getResultNumber()])
    return nullptr;
  auto write = cast<graph::WriteOp>(*user);
  Expr target = slot(write.getSlot(), write.getNameAttr(), result.getType());
  ShapeRef starts = cast<graph::DimsAttr>(op.getStarts()[result.getResultNumber()]).getDims();
  Expr piece = sliceView(target, starts, Axes(starts.size(), 1));
  Shape pieceShape = shapeOf(op.getRegion().front().back().getOperand(result.getResultNumber()));

  // Only a piece's own iteration may still need its old values, and nothing may fail afterwards.
  auto isOld = [&](const ExprNode &node) { return node.buffer == target->buffer; };
  auto readsOwnPiece = [&](Operation *reader) {
    return isa<graph::SliceOp>(reader) && reader->getParentOp() == op &&
           !reads(view(reader), [&](const ExprNode &node) {
             return isOld(node) &&
                    !(node.isLoad() && coincide(node.place, shapeOf(reader->getResult(0)),
                                                piece->place, pieceShape));
           });
  };
  auto conflicts = [&](Operation *other) {
    if (auto read = dyn_cast<graph::ReadOp>(other))
      return read.getSlot() == write.getSlot() && read.getName() == write.getName();
    return isa<graph::CheckOp, graph::CutOp, graph::HostOp>(other) ||
           (llvm::any_of(other->getOperands(),
                         [&](Value v) { return reads(exprs.lookup(v), isOld); }) &&
            !readsOwnPiece(other));
  };
  bool free =
      llvm::none_of(writes,
                    [&](const Assignment &earlier) { return reads(earlier.value, isOld); }) &&
      llvm::none_of(rowWrites,
                    [&](const RowWrite &earlier) { return reads(earlier.statement.value, isOld); });
  for (Operation *later = op; later && free; later = later->getNextNode())
    later->walk([&](Operation *other) { free = free && !conflicts(other); });
  return free ? target : nullptr;
}

Dim EntryScheduler::earlierTiles(graph::TilesOp op) {
  if (product(op.getCounts()).lower() < 1)
    return 1;
  Dim position;
  for (const Dim &index : op.getIndices())
    position += index;
  return position;
}

void EntryScheduler::schedule(graph::TilesOp op) {
  auto step = std::make_unique<Step>();
  step->op = op;
  step->bodies.resize(1);
  // The first piece of a sum overwrites it if it can, which saves clearing it.
  auto isOverwritten = [&](size_t i) {
    return product(op.getCounts()).lower() >= 1 &&
           op.getRegion().front().back().getOperand(i).getType() == op.getResult(i).getType();
  };
  auto zeroOf = [](const Expr &like) {
    return constantExpr(graph::identityOf(graph::Combiner::Sum, like->type));
  };
  auto direct =
      llvm::map_to_vector(op.getResults(), [&](OpResult v) { return slotForPieces(op, v); });
  SmallVector<Expr> targets;
  for (auto [result, given, starts, summed] : llvm::zip_equal(
           op.getResults(), direct, op.getStarts().getAsRange<graph::DimsAttr>(), op.getSummed())) {
    Expr whole = given ? exprs[result] = given : allocateResult(result);
    if (summed && !isOverwritten(result.getResultNumber()))
      storage.assign(whole, zeroOf(whole), shapeOf(result));
    targets.push_back(sliceView(whole, starts.getDims(), Axes(starts.getDims().size(), 1)));
  }

  scheduleBody(op.getRegion(), step->bodies.front(), targets, [&](size_t i, Assignment &piece) {
    if (!op.getSummed()[i])
      return;
    auto number = [&](const Dim &value) {
      return indexExpr(op.getContext(), {value, Shape(piece.shape.size())});
    };
    Expr first = compareExpr(graph::Comparison::Eq, number(earlierTiles(op)), number(0));
    Expr sum = piece.target;
    if (isOverwritten(i))
      sum = makeExpr({.kind = ExprNode::Kind::Select,
                      .type = sum->type,
                      .operands = {first, zeroOf(sum), sum}});
    piece.value = binaryExpr(graph::BinaryKind::Add, sum, piece.value);
  });
  storage.schedule->add(std::move(step));
}

/// Points whatever is needed after the cut at copies of the slots that may change before then.
void EntryScheduler::saveAcross(graph::CutOp cut) {
  Block *block = cut->getBlock();
  llvm::SetVector<Value> needed;
  for (Operation &later : llvm::make_range(std::next(cut->getIterator()), block->end())) {
    later.walk([&](Operation *op) {
      // What follows a named cut may run again and again, with new settings each time.
      if (auto read = dyn_cast<graph::ReadOp>(op);
          read && isTransient(read.getSlot(), read.getName()) &&
          (cut.isYieldPoint() || read.getSlot() == Slot::Input))
        exprs.try_emplace(read, view(read));
      for (Value operand : op->getOperands())
        if (exprs.contains(operand))
          needed.insert(operand);
    });
  }

  SmallPtrSet<Buffer *, 8> written;
  for (const Assignment &write : writes)
    written.insert(write.target->buffer);
  DenseMap<Buffer *, Buffer *> copies;
  for (Value value : needed) {
    exprs[value] = editPlaces(exprs.at(value), [&](ExprNode &node) {
      Buffer *buffer = node.buffer;
      if (!buffer || buffer->kind != Buffer::Kind::Slot ||
          !(isTransient(buffer->slot, buffer->name) || written.contains(buffer)))
        return;
      Buffer *&copy = copies[buffer];
      if (!copy)
        copy = storage.copy(loadExpr(buffer, {0, rowMajorStrides(buffer->shape)}), buffer->shape)
                   ->buffer;
      node.buffer = copy;
    });
  }
}

} // namespace gradc::plan
