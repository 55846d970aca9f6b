// Proves that a sample's values would be the same in any batch, and at any place in it.
#pragma once

#include "dialects/graph/SampleFlow.h"

namespace gradc::graph {

class SamplesApart : public SampleFlow {
public:
  SamplesApart(EntryOp entry, const Dim &batch);

  /// Whether an op meets samples with a tensor that has something else for each place in a batch of
  /// a fixed size, such as a recurrent layer's first state. The flow takes that to be shared.
  bool dependsOnPlace(mlir::Operation *op) const;

private:
  Flow derive(mlir::Operation *op) const override;
  /// The flow of a lookup whose indices are each sample's own offset, plus less than its length.
  std::optional<Flow> ownLookup(GatherOp op) const;
  bool differsByPlace(mlir::Value shared, int64_t axis) const;
};

} // namespace gradc::graph
