// `--lora`: a matching linear layer computes x·W + scale · x·Aᵀ·Bᵀ, and only A and B train.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

/// An adapter that an export can add to its weight, so that the model keeps its original nodes.
struct MergeableAdapter {
  /// The initializers W, A and B.
  std::string weight, down, up;
  double scale;
  /// Whether W is [inputs, outputs], and not the reverse.
  bool inputsFirst;
  /// The names of the Add nodes that join it to its layers.
  std::vector<std::string> sums;
};

/// Adapters beside a quantised or shared weight are not among the results: those stay nodes.
std::vector<MergeableAdapter> addAdapters(Model &model, const LoraOptions &options);

/// Takes the adapters' nodes out of the export template, and leaves instructions to merge them.
void mergeInTemplate(ImportedModel &imported, std::vector<MergeableAdapter> adapters);

} // namespace gradc::importer
