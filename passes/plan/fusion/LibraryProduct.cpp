#include "passes/plan/fusion/LibraryProduct.h"

#include "dialects/plan/Matrices.h"
#include "passes/plan/fusion/StoredOps.h"
#include "passes/plan/fusion/Views.h"

using namespace mlir;
using gradc::graph::shapeOf;

namespace gradc::plan {

LibraryProduct::LibraryProduct(Storage &storage, MultiplyOp op, ArrayRef<Expr> operands)
    : storage(storage), op(op), extents(loopExtentsOf(op)), rank(graph::rankOf(op)),
      loops{op.getLhsLoops(), op.getRhsLoops()} {
  for (int side : {0, 1})
    factors[side] = spreadView(operands[side], loops[side], std::ssize(extents));
  if (op.getBias())
    factors[2] = spreadView(operands[2], rank - 1, std::ssize(extents));
  // The larger operand decides the order of the loops that both have.
  int larger =
      graph::maxElements(shapeOf(op.getLhs())) >= graph::maxElements(shapeOf(op.getRhs())) ? 0 : 1;
  for (int side : {0, 1})
    for (int64_t loop : layoutFor(factors[side], extents))
      if (Role role = roleOf(loop);
          role == Left + side || (side == larger && (role == Batch || role == Summed)))
        members[role].push_back(loop);
}

Expr LibraryProduct::store() {
  Role columns = roleOf(rank - 1) == Left ? Left : Right;
  Expr result = storage.allocate(shapeOf(op), graph::elementOf(op),
                                 join({Batch, columns == Left ? Right : Left, columns}));
  run(collapsed(spreadView(result, graph::allAxes(rank), std::ssize(extents))), columns, {});
  return result;
}

bool LibraryProduct::addTo(const Destination &destination) {
  Expr target =
      collapsed(spreadView(destination.target, graph::allAxes(rank), std::ssize(extents)));
  if (!isMatrices(target, Left, Right))
    return false;
  ShapeRef strides = target->place.strides;
  bool transposed =
      layoutOfMatrix(countOf(Right), strides[Right], countOf(Left), strides[Left])->transposed;
  run(target, transposed ? Left : Right, destination);
  return true;
}

void LibraryProduct::run(const Expr &result, Role columns, const Destination &destination) {
  Role rows = columns == Left ? Right : Left;
  WholeKernel kernel{
      KernelKind::Product, {countOf(Batch), countOf(rows), countOf(columns)}, {countOf(Summed)}};
  kernel.reads.push_back(along(matrices(rows), {Batch, rows, Summed}));
  kernel.reads.push_back(along(matrices(columns), {Batch, Summed, columns}));
  if (op.getBias())
    kernel.reads.push_back(along(bias(columns), columns));
  kernel.writes = {along(result, {Batch, rows, columns})};
  kernel.create = [destination](ImplicitLocOpBuilder &b, ValueRange reads, ValueRange writes) {
    ProductOp::create(
        b, reads, writes,
        destination.adds == 0 ? nullptr : graph::DimsAttr::get(b.getContext(), destination.adds),
        destination.accumulates);
  };
  storage.run(std::move(kernel));
}

LibraryProduct::Role LibraryProduct::roleOf(int64_t loop) const {
  if (loop >= rank)
    return Summed;
  if (!llvm::is_contained(loops[1], loop))
    return Left;
  return llvm::is_contained(loops[0], loop) ? Batch : Right;
}

Dim LibraryProduct::countOf(Role role) const {
  return product(graph::extentsAt(extents, members[role]));
}

Axes LibraryProduct::join(ArrayRef<Role> roles) const {
  Axes all;
  for (Role role : roles)
    all.append(members[role]);
  return all;
}

Expr LibraryProduct::collapsed(const Expr &value) const {
  if (!value->isLoad())
    return nullptr;
  Affine place{value->place.offset, Shape(RoleCount)};
  for (Role role : {Batch, Left, Right, Summed}) {
    std::optional<Dim> next;
    for (int64_t loop : llvm::reverse(members[role])) {
      const Dim &stride = value->place.strides[loop];
      if (extents[loop] == 1)
        continue;
      if (!next)
        place.strides[role] = stride;
      else if (stride != *next)
        return nullptr;
      next = stride * extents[loop];
    }
  }
  return loadExpr(value->buffer, place);
}

Stored LibraryProduct::along(const Expr &load, ArrayRef<Role> roles) const {
  Affine place{load->place.offset};
  Shape shape;
  for (Role role : roles) {
    place.strides.push_back(load->place.strides[role]);
    // An extent that is negative at run time makes its role empty.
    shape.push_back(product(
        llvm::map_to_vector(members[role], [&](int64_t loop) { return max(extents[loop], 0); })));
  }
  return {loadExpr(load->buffer, place), shape};
}

bool LibraryProduct::isMatrices(const Expr &load, Role rows, Role columns) const {
  if (!load)
    return false;
  ShapeRef strides = load->place.strides;
  return (countOf(Batch) == 1 || strides[Batch].lower() > 0) &&
         layoutOfMatrix(countOf(rows), strides[rows], countOf(columns), strides[columns]);
}

Expr LibraryProduct::copyOf(const Expr &value, ArrayRef<Role> roles) {
  Axes kept = join(roles);
  Axes order = graph::otherAxes(kept, std::ssize(extents));
  Shape present = extents;
  for (int64_t loop : order)
    present[loop] = 1;
  order.append(kept);
  Expr copy = storage.allocate(present, value->type, order);
  storage.assign(copy, value, present);
  return collapsed(editPlaces(copy, [&](ExprNode &node) {
    for (int64_t loop : AxesRef(order).drop_back(kept.size()))
      node.place.strides[loop] = 0;
  }));
}

Expr LibraryProduct::matrices(Role own) {
  const Expr &factor = factors[own - Left];
  if (Expr direct = collapsed(factor); isMatrices(direct, own, Summed))
    return direct;
  // The copy keeps the innermost axis where it can.
  Shape present = extents;
  for (int64_t loop : members[own == Left ? Right : Left])
    present[loop] = 1;
  Axes inMemory = layoutFor(factor, present);
  llvm::erase_if(inMemory, [&](int64_t loop) { return present[loop] == 1; });
  return roleOf(inMemory.back()) == own ? copyOf(factor, {Batch, Summed, own})
                                        : copyOf(factor, {Batch, own, Summed});
}

Expr LibraryProduct::bias(Role columns) {
  Expr direct = collapsed(factors[2]);
  return direct && direct->place.strides[columns] == 1 ? direct : copyOf(factors[2], columns);
}

} // namespace gradc::plan
