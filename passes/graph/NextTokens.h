// What the causal-lm loss reads from the inputs of a language model. These throw gradc::Error.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

/// The input that holds a token at each of these positions. Null if the model takes no tokens.
DeclareOp findTokens(mlir::ModuleOp module, ShapeRef positions);

/// The label that each position predicts: the next one along the last axis. It is `ignored` at the
/// last position, and where the model's attention mask leaves out either of the two.
Tensor nextLabels(mlir::ModuleOp module, Tensor labels, int64_t ignored);

/// False if the model has a mask that is not simply one value for each position.
bool canTellPadding(mlir::ModuleOp module, int64_t rank);

} // namespace gradc::graph
