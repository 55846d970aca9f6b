// The graph-level stages of the compiler. Their errors and warnings are MLIR diagnostics.
#pragma once

#include "passes/Hooks.h"

#include <memory>
#include <string>
#include <vector>

namespace mlir {
class Pass;
}

namespace gradc::graph {

/// What is trained, and how, spelled as on the command line.
struct TrainingSpec {
  /// Each is `KIND[@OUTPUT[:WEIGHT]]`. With none, the caller supplies the output gradients.
  std::vector<std::string> losses;
  /// Each is `KEY=VALUE`.
  std::vector<std::string> lossOptions;
  /// `adamw`, `adamw-ort`, `sgd` or `none`. Empty means the default.
  std::string optimizer;
  bool forwardOnly = false;
  bool sparseEmbeddings = false;
  /// The optional passes to leave out, by their names in gradc-opt.
  std::vector<std::string> disabledPasses;
  bool bfloat16 = false;
  AddOwnPasses addOwnPasses = [](Hook, mlir::OpPassManager &) {};

  /// The optimizer with its default filled in.
  std::string resolvedOptimizer() const;
};

/// Adds a pass, unless its name is among the disabled ones.
void addOptionalPass(mlir::OpPassManager &passes, std::unique_ptr<mlir::Pass> pass,
                     const std::vector<std::string> &disabled);

/// Turns the importer's `@model` into the entries that abi.h lists. Composites stay whole.
void buildTrainingPipeline(mlir::OpPassManager &passes, const TrainingSpec &spec);

/// Rewrites composites, window_reduce and stop_gradient as primitives.
void buildDecompositionPipeline(mlir::OpPassManager &passes);

/// Makes each pass and both pipelines known to a command line. The training pipeline's options add
/// to what `baseSpec` gives when it is built.
void registerPassesAndPipelines(const std::function<TrainingSpec()> &baseSpec);

} // namespace gradc::graph
