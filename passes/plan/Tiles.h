// Builds graph.tiles ops.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::plan {

/// One loop of a graph.tiles.
struct TileLoop {
  llvm::StringRef name;
  graph::Dim count;
};

/// What one iteration adds to a result.
struct Piece {
  graph::Tensor value;
  graph::Shape whole;
  graph::Shape starts;
  bool summed = false;

  static Piece summand(graph::Tensor value) {
    return {value, value.shape(), graph::Shape(value.rank()), true};
  }
};
using Pieces = llvm::SmallVector<Piece>;

/// Where every count is 1 and the body binds no dimension, this is just the body.
graph::Tensors tile(graph::Builder &b, llvm::ArrayRef<TileLoop> loops, bool parallel,
                    llvm::function_ref<Pieces(graph::ShapeRef indices)> body);

/// An axis in equal parts of at most `most`, of which the last may be shorter.
class AxisParts {
public:
  AxisParts(graph::Dim extent, int64_t most);

  graph::Dim count() const { return ceilDiv(extent, step); }
  graph::Dim start(const graph::Dim &index) const { return index * step; }
  graph::Dim length(const graph::Dim &index) const;

private:
  graph::Dim extent;
  int64_t step;
};

} // namespace gradc::plan
