#include "passes/graph/Logarithms.h"
#include "passes/graph/recompose/Matching.h"

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_STABILIZELOGS
#include "passes/graph/Passes.h.inc"

namespace {

/// The model's own epsilon keeps such a logarithm finite, and more cheaply.
bool hasEpsilon(Value value) {
  BinaryOp sum = producer(beforeRearranging(value), BinaryKind::Add);
  return sum && !complemented(sum) &&
         llvm::any_of(sum->getOperands(), [](Value term) { return constantOf(term).has_value(); });
}

void stabilize(UnaryOp op) {
  auto negation = op.getInput().getDefiningOp<UnaryOp>();
  bool complements =
      op.getKind() == UnaryKind::Log1p && negation && negation.getKind() == UnaryKind::Neg;
  if (op.getKind() != UnaryKind::Log && !complements)
    return;
  Value p = complements ? negation.getInput() : op.getInput();
  Magnitudes magnitudes;
  std::optional<Magnitude> magnitude = magnitudes.of(p);
  if (!magnitude || !magnitude->isProbability() || hasEpsilon(p) ||
      !(complements ? magnitude->hasExactComplement : magnitude->hasExactLog))
    return;
  Builder b(op.getLoc(), op);
  Logarithms logarithms(b, magnitudes);
  Tensor result = complements ? logarithms.ofComplement(p) : logarithms.of(p);
  op.replaceAllUsesWith(result.convert(elementOf(op)).value());
}

struct StabilizeLogs : impl::StabilizeLogsBase<StabilizeLogs> {
  void runOnOperation() override {
    if (failed(visitOps(getOperation(), [](Operation *op) {
          if (auto unary = dyn_cast<UnaryOp>(op))
            stabilize(unary);
        })))
      signalPassFailure();
  }
};

} // namespace
} // namespace gradc::graph
