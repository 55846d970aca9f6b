#pragma once

#include "dialects/graph/Types.h"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

namespace gradc::graph {

/// Throws gradc::Error if the types and attributes of a graph op do not fit together. Bounds and
/// element counts are refused only where they are provably wrong: a graph.require covers the rest.
void checkShapeRule(mlir::Operation *op);

/// Runs `body`, and reports a gradc::Error from it as a diagnostic on `op`. Exceptions must not
/// unwind through MLIR, so passes, patterns and verifiers that may throw go through this.
mlir::LogicalResult reportErrors(mlir::Operation *op, llvm::function_ref<void()> body);

} // namespace gradc::graph

namespace mlir::OpTrait {
template <typename Op>
struct ShapeRule : TraitBase<Op, ShapeRule> {
  static LogicalResult verifyRegionTrait(Operation *op) {
    return gradc::graph::reportErrors(op, [&] { gradc::graph::checkShapeRule(op); });
  }
};
} // namespace mlir::OpTrait

#define GET_OP_CLASSES
#include "dialects/graph/Ops.h.inc"

namespace gradc::graph {

/// The declarations of one slot, in the order that numbers them.
llvm::SmallVector<DeclareOp> declarationsOf(mlir::ModuleOp module, Slot slot);

/// The operands and result of a convolution, by their part in it.
struct ConvTensors {
  mlir::Value input, filter, output;
};
ConvTensors convTensors(ConvOp op);

/// At the largest extents.
double multiplyAddsOf(ContractOp op);

/// For messages, such as `node 'Add_1'`.
std::string describeNode(mlir::Operation *op);

/// The value of every element, if `tensor` is a constant with just one, perhaps rearranged.
mlir::TypedAttr splatValue(mlir::Value tensor);

} // namespace gradc::graph
