// The passes that take decomposed graph IR to a plan. They are described in Passes.td.
#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/Pass/Pass.h>

namespace gradc::plan {

#define GEN_PASS_DECL
#include "passes/plan/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "passes/plan/Passes.h.inc"

/// Marks an op that repeats an earlier one, and so must not run before its place.
constexpr llvm::StringLiteral repeatMark = "plan.repeat";

/// Marks a graph.conv that a plan.convolution can stand for.
constexpr llvm::StringLiteral libraryMark = "plan.library";

/// Adds the dialects that kernels and plans are written in.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace gradc::plan
