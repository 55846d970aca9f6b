// Reads vectors of floats from a quantised matrix.
#pragma once

#include "codegen/Code.h"

namespace gradc::codegen::cpu {

/// A corner of such a matrix, from which places are counted.
struct Dequantizer {
  /// The float32 of some neighbours in a row. Those that are masked off are not zero.
  mlir::Value load(Code &code, Int down, Int across, int64_t width) const;

  /// Visits the memory behind some rows and columns: its start, rows, stride and bytes in a row.
  void forEachTable(Code &code, Int rows, Int columns,
                    llvm::function_ref<void(mlir::Value, Int, Int, Int)> visit) const;

  /// How many neighbours are read at once from a vector's start, or 0 if they may not be. Vectors
  /// start a multiple of `lanes` after a multiple of all the `steps`.
  static int64_t grainFor(plan::QuantizationAttr format, int64_t lanes, graph::ShapeRef steps);

  /// What a routine needs of it at compile time, and at run time.
  std::string name() const;
  Values arguments(Code &caller) const;
  /// The same inside a routine that has those arguments last.
  Dequantizer inRoutine(Code &code) const;

  plan::QuantizationAttr format;
  int64_t grain = 0;
  /// The codes, the scales and any zeros.
  Values tables;
  Int row, column;
};

} // namespace gradc::codegen::cpu
