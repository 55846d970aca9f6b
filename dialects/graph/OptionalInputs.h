// Inputs that a call may leave out. They then hold the lowest value of their integer type.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

inline bool isOptional(DeclareOp input) { return input->hasAttr("optional"); }

/// Makes an input optional. Returns what was read from it, or `derived` if it was left out.
inline Tensor givenOr(DeclareOp input, Tensor read, Tensor derived) {
  Builder &b = read.builder();
  input->setAttr("optional", b.getUnitAttr());
  return select(equal(read, b.identity(Combiner::Max, read.element())),
                derived.convert(read.element()), read);
}

} // namespace gradc::graph
