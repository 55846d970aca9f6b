#include "passes/plan/HiddenKeys.h"

#include "dialects/graph/Rearranging.h"
#include "dialects/plan/WholeOps.h"
#include "passes/graph/Formulas.h"

using namespace gradc::graph;
using mlir::Operation;

namespace gradc::plan {
namespace {

enum Role : uint8_t { Bias = 3, Allowed, Fill };
enum Axis : uint8_t { Samples, Heads, Queries, Keys };

} // namespace

bool maskVariesAlong(Operation *attention, int64_t scoreAxis) {
  return variesAlong(attention->getOperands().slice(Bias, 3), scoreAxis);
}

bool mayHideKeys(Operation *op) {
  auto gradient = mlir::dyn_cast<AttentionGradOp>(op);
  return (!gradient || gradient.getBiasGradient().use_empty()) &&
         shapeOf(op->getOperand(Bias))[Keys].upper() > keysPerBlock &&
         shapeOf(op->getOperand(Bias))[Keys].lower() > 0 && maskVariesAlong(op, Queries) &&
         maskVariesAlong(op, Keys) && !maskVariesAlong(op, Heads);
}

Tensor lastKeys(Builder &b, Operation *op) {
  auto ofOneHead = [&](Role role) { return b(op->getOperand(role)).sliceAxis(Heads, 0, 1); };
  Tensor added = select(ofOneHead(Allowed), widened(ofOneHead(Bias)), widened(ofOneHead(Fill)));
  Shape scores = added.shape();
  Tensor last =
      select(added <= hidingBias, -1, b.iota(scores, Keys)).reduce(Combiner::Max, {Heads, Keys});
  // A query that sees no key may weigh them all alike.
  return select(last < 0, b.dim(scores[Keys] - 1), last);
}

} // namespace gradc::plan
