// Recognises (codes - zero) * scale, however an importer's op has arranged it.
#pragma once

#include "dialects/graph/Builder.h"
#include "dialects/plan/Ops.h"

namespace gradc::plan {

/// The operands of a plan.dequantize, as parts of tensors that exist.
struct QuantizedMatrix {
  /// The corner of a tensor that is taken as a matrix with rows of `pitch` elements.
  struct Table {
    graph::Tensor build(graph::Builder &b) const;

    mlir::Value base;
    int64_t rows = 1, columns = 1, pitch = 1;
    bool transposed = false;
  };

  /// Nothing unless `matrix` is such a one, or its transpose.
  static std::optional<QuantizedMatrix> match(mlir::Value matrix);

  Table codes, scales;
  std::optional<Table> zeros;
  QuantizationAttr quantization;
  /// The axis of the matched value along which the rows of codes follow each other.
  int64_t rowAxis = 0;
};

} // namespace gradc::plan
