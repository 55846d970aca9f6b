// An output layer's loss and its input's gradient, in one pass over the weight.
#pragma once

#include "passes/graph/OutputLayer.h"

namespace gradc::plan {

/// Goes through `step` classes at a time, and keeps only sums for each row. They are scaled anew
/// whenever the largest logit so far rises, so no logit is kept or computed twice.
class StreamedClasses {
public:
  StreamedClasses(const graph::OutputLayer &layer, int64_t step, bool withGradient);

  graph::Tensor loss() const;
  graph::Tensor inputGradient(graph::Tensor lossGradient) const;

private:
  graph::Tensor total() const { return others + exp(chosen - largest); }

  graph::OutputLayer layer;
  /// The largest logit and the label's.
  graph::Tensor largest, chosen;
  /// Over all classes but the label, the sum of exp(logit - largest), and of that times the class's
  /// weights. Without the label, nothing cancels where its probability is near 1.
  graph::Tensor others, weighted;
};

} // namespace gradc::plan
