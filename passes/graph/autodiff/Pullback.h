// Reverse-mode differentiation of a block, and what a gradient rule sees of it.
#pragma once

#include "dialects/graph/Builder.h"

#include <mlir/IR/IRMapping.h>

namespace gradc::graph {
class Pullback;
}

#include "passes/graph/autodiff/Differentiable.h.inc"

namespace gradc::graph {

/// What the pullbacks of an entry and of all regions within it share.
struct ForwardPass {
  /// The floats that depend on something whose gradient is asked for.
  llvm::DenseSet<mlir::Value> active;
  /// A value of a forward region is out of the backward pass's reach. This has its stand-in.
  mlir::IRMapping standIns;
};

/// Marks all that depends on `sources` as active.
void markActive(ForwardPass &forward, mlir::ValueRange sources);

/// The type of the gradient of an `element`, which its rules also compute in. The share of a mean
/// that one element gets is soon below the range of float16. That of bfloat16 is float32's.
mlir::Type gradientType(mlir::Type element);

/// The gradients that have reached the values of one block, or values that it uses from outside.
class Pullback {
public:
  Pullback(Builder &builder, ForwardPass &forward) : builder(builder), forward(forward) {}

  /// Applies the rule of each op, last first. A rule that fails is reported at its op.
  mlir::LogicalResult sweep(llvm::iterator_range<mlir::Block::iterator> ops);

  /// A forward value, in its own type.
  Tensor saved(mlir::Value value) const { return builder(forward.standIns.lookupOrDefault(value)); }
  /// A forward value in the type of its gradient, for use in a formula.
  Tensor operator()(mlir::Value value) const {
    return saved(value).convert(gradientType(elementOf(value)));
  }
  /// The sum of what a value was given so far. Null if nothing.
  Tensor gradient(mlir::Value value) const;
  Tensor gradientOrZeros(mlir::Value value) const;
  bool wants(mlir::Value value) const { return forward.active.contains(value); }

  /// A contribution is built only if the value is active.
  using Contribution = llvm::function_ref<Tensor()>;
  void give(mlir::Value value, Contribution contribution);
  /// A weight goes second, so that it may be updated as soon as it has its gradient.
  void give(mlir::Value lhs, Contribution toLhs, mlir::Value rhs, Contribution toRhs);

  Builder &builder;
  ForwardPass &forward;

private:
  llvm::DenseMap<mlir::Value, mlir::Value> gradients;
};

/// Makes each loop stack the values that its backward loop should not, or cannot, compute again.
mlir::LogicalResult stackSavedValues(EntryOp entry);

/// Makes `Rules::pullBack(op, pullback)` the rule of each of `Ops`.
template <typename Rules, typename Op>
struct RuleOf : Differentiable::ExternalModel<RuleOf<Rules, Op>, Op> {
  void pullBack(mlir::Operation *op, Pullback &pullback) const {
    Rules::pullBack(mlir::cast<Op>(op), pullback);
  }
};
template <typename Rules, typename... Ops>
void attachRules(mlir::MLIRContext &context) {
  (Ops::template attachInterface<RuleOf<Rules, Ops>>(context), ...);
}

void attachElementwiseRules(mlir::MLIRContext &context);
void attachTensorRules(mlir::MLIRContext &context);
void attachCompositeRules(mlir::MLIRContext &context);
void attachFusedRules(mlir::MLIRContext &context);
void attachControlFlowRules(mlir::MLIRContext &context);

} // namespace gradc::graph
