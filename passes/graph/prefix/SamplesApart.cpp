#include "passes/graph/prefix/SamplesApart.h"

#include "dialects/graph/Rearranging.h"
#include "dialects/graph/Roles.h"
#include "passes/graph/rows/Placement.h"

using namespace mlir;

namespace gradc::graph {
namespace {

/// Integers that are `stride` times the number of the sample, plus from `least` to `most` that do
/// not depend on it.
struct Offsets {
  Dim stride, least, most;
  /// That of the samples, where the stride is not 0.
  int64_t axis = -1;
};

std::optional<Offsets> offsetsOf(Value indices, const Dim &batch, int depth = 0) {
  constexpr int deepest = 12;
  Operation *op = indices.getDefiningOp();
  if (!op || depth == deepest)
    return std::nullopt;
  if (auto iota = dyn_cast<IotaOp>(op)) {
    auto axis = static_cast<int64_t>(iota.getAxis());
    Dim extent = shapeOf(iota)[axis];
    return extent == batch ? Offsets{1, 0, 0, axis} : Offsets{0, 0, extent - 1};
  }
  if (auto dim = dyn_cast<DimOp>(op))
    return Offsets{0, dim.getValue()[0], dim.getValue()[0]};
  if (auto constant = dyn_cast<ConstantOp>(op); constant && !constant.getValue().empty()) {
    auto [least, most] =
        std::ranges::minmax(llvm::to_vector(constant.getValue().getValues<int64_t>()));
    return Offsets{0, least, most};
  }
  auto binary = dyn_cast<BinaryOp>(op);
  std::optional<Offsets> a =
      binary || isView(op) ? offsetsOf(op->getOperand(0), batch, depth + 1) : std::nullopt;
  if (!a || (!binary && a->axis < 0))
    return a;
  if (!binary) {
    for (int64_t axis : allAxes(rankOf(indices)))
      if (axisBefore(op, axis) == a->axis)
        return Offsets{a->stride, a->least, a->most, axis};
    return std::nullopt;
  }
  std::optional<Offsets> b = offsetsOf(binary.getRhs(), batch, depth + 1);
  if (!b || (a->axis >= 0 && b->axis >= 0))
    return std::nullopt;
  if (b->axis >= 0)
    std::swap(a, b);
  if (binary.getKind() == BinaryKind::Add)
    return Offsets{a->stride, a->least + b->least, a->most + b->most, a->axis};
  if (binary.getKind() == BinaryKind::Mul && b->least == b->most && b->least.lower() >= 0)
    return Offsets{a->stride * b->most, a->least * b->most, a->most * b->most, a->axis};
  return std::nullopt;
}

} // namespace

SamplesApart::SamplesApart(EntryOp entry, const Dim &batch) : SampleFlow(batch) {
  llvm::StringMap<int64_t> axes;
  for (DeclareOp input : declarationsOf(entry->getParentOfType<ModuleOp>(), Slot::Input))
    if (std::optional<int64_t> axis = sampleAxisOf(input))
      axes[input.getName()] = *axis;
  for (ReadOp read : entry.getOps<ReadOp>())
    if (read.getSlot() == Slot::Input && axes.contains(read.getName()))
      assume(read, Flow::along(axes.lookup(read.getName())));
  followAll(*entry.getBody());
}

std::optional<Flow> SamplesApart::ownLookup(GatherOp op) const {
  Flow table = of(op.getInput());
  if (batch.isStatic() || !table.isPerSample() || op.getAxes()[table.axis] >= 0 ||
      shapeOf(op.getInput())[table.axis] != batch * table.inner)
    return std::nullopt;
  Value own = op.getIndices()[llvm::count(op.getAxes().take_front(table.axis), -1)];
  std::optional<Offsets> offsets;
  try {
    offsets = offsetsOf(own, batch);
    if (!offsets || offsets->axis < 0 || offsets->stride != table.inner ||
        !provablyAtMost(0, offsets->least) || !provablyLess(offsets->most, table.inner))
      return std::nullopt;
  } catch (const Error &) { // The bounds overflow.
    return std::nullopt;
  }
  Flow flow = Flow::along(offsets->axis);
  for (Value index : op.getIndices())
    flow = index == own ? flow : join(flow, of(index));
  return flow;
}

Flow SamplesApart::derive(Operation *op) const {
  if (auto gather = dyn_cast<GatherOp>(op))
    if (std::optional<Flow> flow = ownLookup(gather))
      return *flow;
  return SampleFlow::derive(op);
}

bool SamplesApart::differsByPlace(Value shared, int64_t axis) const {
  return of(shared).kind == Flow::Kind::Shared &&
         (axis == mixedAlong ? !splatValue(shared) : axis >= 0 && variesAlong(shared, axis));
}

bool SamplesApart::dependsOnPlace(Operation *outer) const {
  if (!batch.isStatic())
    return false;
  auto differs = [&](Value shared, Value samples) {
    return of(samples).isPerSample() && differsByPlace(shared, of(samples).axis);
  };
  auto isMet = [&](Operation *op) {
    if (auto loop = dyn_cast<LoopOp>(op))
      return llvm::any_of(llvm::zip(loop.getCarried(), loop.getResults()),
                          [&](auto both) { return std::apply(differs, both); });
    if (isa<YieldOp>(op) && isa<IfOp>(op->getParentOp()))
      return llvm::any_of(llvm::zip(op->getOperands(), op->getParentOp()->getResults()),
                          [&](auto both) { return std::apply(differs, both); });
    if (op->getNumResults() == 0 || op->getNumOperands() < 2 || isa<ConvOp>(op))
      return false;
    Flow flow = of(op->getResult(0));
    return flow.isPerSample() && llvm::any_of(op->getOpOperands(), [&](OpOperand &use) {
             return differsByPlace(use.get(),
                                   isa<AttentionOp>(op)
                                       ? flow.axis
                                       : axisInOperand(op, use.getOperandNumber(), flow.axis));
           });
  };
  return outer->walk([&](Operation *op) { return WalkResult(failure(isMet(op))); })
      .wasInterrupted();
}

} // namespace gradc::graph
