// Finds the nodes that multiply their input by a stored matrix.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

struct MatrixLayer {
  const NodeRecord *node;
  /// The graph that has the node.
  Graph *graph;
  /// The initializer that it multiplies by.
  ValueId weight;
  int64_t inputs = 0, outputs = 0;
  /// What the node computes in.
  DataType type = DataType::Undefined;
  /// Whether the initializer is [inputs, outputs], and not the reverse.
  bool inputsFirst = true;
  /// Whether the product is by the initializer's own values, with no factor or dequantisation.
  bool isPlain = true;
  /// The nodes between the initializer and the layer.
  llvm::SmallVector<const NodeRecord *, 2> views;
};

std::vector<MatrixLayer> findMatrixLayers(Model &model);

} // namespace gradc::importer
