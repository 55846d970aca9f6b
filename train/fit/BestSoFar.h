// The lowest evaluation loss of a run. It is kept in the trainer's properties, so a checkpoint has
// it.
#pragma once

#include "train/fit/RunRecord.h"

namespace gradc::train {

struct BestSoFar {
  static BestSoFar of(const Trainer &trainer);
  void keepIn(Trainer &trainer) const;
  /// Returns whether it is the new best.
  bool consider(double newLoss, int64_t newStep);

  /// 0 before the first evaluation.
  int64_t step = 0;
  double loss = 0;
  int64_t evaluationsSince = 0;
};

} // namespace gradc::train
