#include "train/fit/BestSoFar.h"

#include <algorithm>
#include <cmath>

namespace gradc::train {

BestSoFar BestSoFar::of(const Trainer &trainer) {
  const std::vector<std::string> names = trainer.propertyNames();
  const auto read = [&]<typename T>(const std::string &name, T otherwise) {
    const Property value = std::ranges::find(names, name) == names.end() ? Property(otherwise)
                                                                         : trainer.property(name);
    return std::holds_alternative<T>(value) ? std::get<T>(value) : otherwise;
  };
  return {read("train.best-step", int64_t{0}), read("train.best-loss", 0.0),
          read("train.evaluations-since-best", int64_t{0})};
}

void BestSoFar::keepIn(Trainer &trainer) const {
  record(trainer, "best-step", step);
  record(trainer, "best-loss", loss);
  record(trainer, "evaluations-since-best", evaluationsSince);
}

bool BestSoFar::consider(double newLoss, int64_t newStep) {
  const bool isBetter = std::isfinite(newLoss) && (step == 0 || newLoss < loss);
  if (isBetter)
    *this = {newStep, newLoss};
  else
    ++evaluationsSince;
  return isBetter;
}

} // namespace gradc::train
