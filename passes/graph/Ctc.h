// Connectionist temporal classification, as PyTorch defines it with the blank 0.
#pragma once

#include "dialects/graph/Builder.h"

namespace gradc::graph {

struct CtcTerms {
  /// For each sample: minus the log-probability of its labels, or 0 if no alignment gives them.
  Tensor losses;
  Tensor isImpossible;
  Tensor labelCounts;
};

/// `logits` are [samples, frames, classes], and `frameCounts` says how many each sample has. Of the
/// [samples, places] `labels`, those that are `counted` are its target, in order.
CtcTerms ctc(Tensor logits, Tensor frameCounts, Tensor labels, Tensor counted);

/// What `frames` would be for each sample alone, given a [samples, positions] mask of its input.
/// Null if the graph does not show how the one follows from the other.
Tensor framesUnder(Tensor mask, const Dim &frames);

} // namespace gradc::graph
