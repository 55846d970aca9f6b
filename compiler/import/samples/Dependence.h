// SampleFlow takes samples to be combined unless it can prove them apart. This takes them to be
// apart unless it sees them combined, since ordinary models do much that is beyond proof.
#pragma once

#include "compiler/import/translate/Translator.h"
#include "dialects/graph/SampleFlow.h"

namespace gradc::importer {

/// A statistic of all the samples, such as a loss or a BatchNorm's mean, is Counting here. What it
/// cannot follow is Shared.
class Dependence : public SampleFlow {
public:
  Dependence(Translator &translator, Dim batch)
      : SampleFlow(std::move(batch)), translator(translator) {}

  /// Whether samples met only as all pairs of them, as in attention or a contrastive loss.
  static bool isPairing(const Flow &flow) { return flow.how == pairs; }

private:
  Flow derive(mlir::Operation *op) const override;
  Flow join(const Flow &a, const Flow &b) const override;
  Flow statisticOf(NormalizeOp norm) const override;
  /// For an op that SampleFlow takes to combine samples.
  Flow reconsider(mlir::Operation *op, const Flow &verdict) const;
  Flow lookedUp(GatherOp gather, const Flow &verdict) const;
  /// Whether a tensor without samples provably differs from place to place along an axis.
  bool varies(mlir::Value tensor, int64_t axis, int &budget) const;

  Translator &translator;
};

} // namespace gradc::importer
