#include "passes/plan/HiddenKeys.h"

#include "dialects/plan/WholeOps.h"
#include "passes/graph/Formulas.h"
#include "passes/plan/Parts.h"

#include <llvm/ADT/SetVector.h>

using namespace gradc::graph;
using mlir::Operation;
using mlir::Value;

namespace gradc::plan {
namespace {

enum Role : uint8_t { Bias = 3, Allowed, Fill };
enum Axis : uint8_t { Samples, Heads, Queries, Keys };

} // namespace

bool maskVariesAlong(Operation *attention, int64_t scoreAxis) {
  llvm::SetVector<std::pair<Value, int64_t>> found;
  for (Role role : {Bias, Allowed, Fill})
    found.insert({attention->getOperand(role), scoreAxis});
  for (size_t i = 0; i < found.size(); ++i) {
    auto [value, axis] = found[i];
    Operation *op = value.getDefiningOp();
    if (shapeOf(value)[axis] == 1 || splatValue(value))
      continue;
    if (!op)
      return true;
    if (auto iota = mlir::dyn_cast<IotaOp>(op); iota && std::cmp_not_equal(iota.getAxis(), axis))
      continue;
    std::optional<int64_t> before = isView(op) ? axisBefore(op, axis) : std::nullopt;
    if (before || isElementwise(op)) {
      for (Value operand : op->getOperands())
        found.insert({operand, before.value_or(axis)});
    } else if (!mlir::isa<BroadcastOp>(op)) {
      return true;
    }
  }
  return false;
}

bool mayHideKeys(Operation *op) {
  auto gradient = mlir::dyn_cast<AttentionGradOp>(op);
  return (!gradient || gradient.getBiasGradient().use_empty()) &&
         shapeOf(op->getOperand(Bias))[Keys].upper() > keysPerBlock &&
         maskVariesAlong(op, Queries) && maskVariesAlong(op, Keys) && !maskVariesAlong(op, Heads);
}

Tensor hiddenBlocks(Builder &b, Operation *op, const AxisParts &parts, int64_t blocks) {
  auto ofOneHead = [&](Role role) { return b(op->getOperand(role)).sliceAxis(Heads, 0, 1); };
  Tensor added = select(ofOneHead(Allowed), widened(ofOneHead(Bias)), widened(ofOneHead(Fill)));
  Shape scores = added.shape();
  Tensor last =
      select(added <= hidingBias, -1, b.iota(scores, Keys)).reduce(Combiner::Max, {Heads, Keys});
  // A query that sees no key may weigh them all alike.
  auto lastBlock = static_cast<double>(blocks - 1);
  Tensor block = select(last < 0, lastBlock, last / keysPerBlock);
  Shape inParts = {scores[Samples], parts.count(), parts.start(1)};
  Tensor padded = block.padOrCrop({inParts[0], inParts[1] * inParts[2]}, {0, 0});
  return lastBlock - padded.reshape(inParts).reduce(Combiner::Max, 2);
}

} // namespace gradc::plan
