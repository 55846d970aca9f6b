#include "passes/plan/fusion/Storage.h"

#include "passes/plan/fusion/Views.h"

using namespace mlir;

namespace gradc::plan {
namespace {

std::optional<Group> groupOf(Statement statement, ShapeRef extents, AxesRef reducedLoops) {
  Group group{Shape(extents), SmallVector<bool>(extents.size())};
  for (int64_t loop : reducedLoops)
    group.reduced[loop] = true;
  // An empty reduction still writes its identity.
  for (auto [extent, reduced] : llvm::zip(extents, group.reduced))
    if (extent.upper() <= 0 && !(reduced && statement.kind == Statement::Kind::Reduce))
      return std::nullopt;
  group.statements.push_back(std::move(statement));
  group.simplifyLoops();
  if (!group.reduces() && group.statements[0].kind == Statement::Kind::Reduce)
    group.statements[0].kind = Statement::Kind::Assign;
  return group;
}

Statement assignment(const Expr &target, const Expr &value, LocationAttr origin) {
  return {.buffer = target->buffer, .place = target->place, .value = value, .origin = origin};
}

} // namespace

Axes layoutFor(const Expr &value, ShapeRef shape) {
  SmallVector<Affine> places;
  collectPlaces(value, places);
  return memoryOrder(places, shape);
}

Expr Storage::allocate(ShapeRef shape, Type element, AxesRef order) {
  Buffer *buffer = add({.element = element, .shape = Shape(shape), .stored = false});
  return loadExpr(buffer, {0, order.empty() ? rowMajorStrides(shape) : denseStrides(shape, order)});
}

Expr Storage::allocate(Value value, AxesRef order) {
  Expr place = within.lookup(value);
  return place ? place : allocate(graph::shapeOf(value), graph::elementOf(value), order);
}

void Storage::run(Statement statement, ShapeRef extents, AxesRef reducedLoops, bool contraction) {
  statement.origin = origin;
  if (std::optional<Group> group = groupOf(std::move(statement), extents, reducedLoops)) {
    group->contraction = contraction && group->reduces();

    schedule->add(std::move(*group), timing, facts);
  }
}

void Storage::run(WholeKernel kernel) {
  kernel.origin = origin;
  auto step = std::make_unique<Step>();
  step->whole = std::move(kernel);
  schedule->add(std::move(step));
}

void Storage::assign(const Expr &target, const Expr &value, ShapeRef shape, bool overwrites) {
  Statement statement = assignment(target, value, origin);
  statement.overwrites = overwrites;
  run(std::move(statement), shape);
}

void Storage::assignAll(MutableArrayRef<Assignment> assignments) {
  SmallPtrSet<Buffer *, 8> targets;
  for (const Assignment &part : assignments)
    targets.insert(part.target->buffer);

  // A value that reads a target goes through a temporary, which vanishes if the two steps merge.
  auto schedulePart = [&](const Expr &target, const Assignment &part) {
    if (std::optional<Group> group =
            groupOf(assignment(target, part.value, part.origin), part.shape, {}))
      schedule->add(std::move(*group), Timing::Early, facts);
  };
  for (Assignment &part : assignments) {
    Statement own = assignment(part.target, part.value, part.origin);
    if (!reads(part.value, [&](const ExprNode &node) {
          return targets.contains(node.buffer) && !own.feeds(node);
        }))
      continue;
    Expr temporary = allocate(part.shape, part.value->type, layoutFor(part.target, part.shape));
    schedulePart(temporary, part);
    part.value = temporary;
  }
  for (const Assignment &part : assignments)
    if (!assignment(part.target, part.value, part.origin).feeds(*part.value))
      schedulePart(part.target, part);
}

void Storage::assignRows(std::vector<RowWrite> writes) {
  for (auto [i, write] : llvm::enumerate(writes)) {
    // An update uses the new moments, and reads them back once the old ones are gone.
    for (RowWrite &later : llvm::drop_begin(writes, i + 1)) {
      Expr &value = later.statement.value;
      value = substitute(value, write.statement.value, write.written);
      if (reads(value, [&](const ExprNode &node) {
            return node.buffer == write.statement.buffer && &node != write.written.get();
          }))
        throw Error("a write of rows may not read the old rows of a table that is written earlier");
    }
    if (std::optional<Group> group = groupOf(write.statement, write.shape, {}))
      schedule->add(std::move(*group), Timing::Early, facts);
  }
}

Expr Storage::realize(const Expr &value, ShapeRef shape) {
  if (value->isLoad())
    return value;
  Shape varying(shape.size(), 1);
  walk(value, [&](const ExprNode &node) {
    for (auto [axis, stride] : llvm::enumerate(node.place.strides))
      if (stride != 0)
        varying[axis] = shape[axis];
  });
  Expr stored = allocate(varying, value->type, layoutFor(value, shape));
  assign(stored, value, varying);
  return editPlaces(stored, [&](ExprNode &node) {
    for (auto [extent, stride] : llvm::zip(varying, node.place.strides))
      if (extent == 1)
        stride = 0;
  });
}

Expr Storage::copy(const Expr &value, ShapeRef shape) {
  Expr stored = allocate(shape, value->type);
  assign(stored, value, shape);
  return stored;
}

Expr Storage::rowMajor(const Expr &value, ShapeRef shape) {
  return isRowMajor(value, shape) ? value : copy(value, shape);
}

} // namespace gradc::plan
