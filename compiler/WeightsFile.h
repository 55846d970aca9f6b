// NAME.safetensors, and which of its tensors a trainer reads in place.
#pragma once

#include "compiler/import/Importer.h"

namespace gradc {

/// With these a trainer can tell which frozen weights a partial checkpoint must hold.
void noteDigests(mlir::ModuleOp module, const Weights &weights);

/// Marks the frozen weights of a page or more. Unless `always`, it marks none of a model that has
/// so little of them that looking at their file in each step would cost more than a copy does.
void markMappedWeights(mlir::ModuleOp module, bool always);

void writeWeights(const std::filesystem::path &path, mlir::ModuleOp module, const Weights &weights,
                  const LoraOptions &lora);

} // namespace gradc
