#include "support/Validation.h"

#include "support/Elements.h"

#include <cmath>

namespace gradc::rt {

void requireBelow(std::string_view name, double value, double limit) {
  if (value >= 0 && value < limit)
    return;
  fail(GRADC_INVALID_ARGUMENT, name, " is ", value, ", but must be at least 0 and ",
       std::isinf(limit) ? "finite" : concat("less than ", limit));
}

void requireCount(std::string_view name, int64_t value) {
  constexpr int64_t limit = int64_t{1} << 62; // Leaves room to go on counting.
  if (value < 0 || value > limit)
    fail(GRADC_INVALID_ARGUMENT, name, " is ", value, ", which is out of range");
}

void validate(const gradc_settings &settings) {
  requireBelow("learning_rate", settings.learning_rate, INFINITY);
  requireBelow("weight_decay", settings.weight_decay, INFINITY);
  requireBelow("beta1", settings.beta1, 1);
  requireBelow("beta2", settings.beta2, 1);
  requireBelow("epsilon", settings.epsilon, INFINITY);
  requireBelow("momentum", settings.momentum, INFINITY);
  requireBelow("clip_norm", settings.clip_norm, INFINITY);
  requireCount("warmup_steps", settings.warmup_steps);
  requireCount("total_steps", settings.total_steps);
  if (settings.nesterov != 0 && settings.momentum == 0)
    fail(GRADC_INVALID_ARGUMENT, "nesterov needs a momentum above 0");
  const auto schedule = load<int>(reinterpret_cast<const std::byte *>(&settings.schedule));
  if (schedule < GRADC_SCHEDULE_CONSTANT || schedule > GRADC_SCHEDULE_COSINE)
    fail(GRADC_INVALID_ARGUMENT, "unknown schedule ", schedule);
  if (schedule != GRADC_SCHEDULE_CONSTANT && settings.total_steps == 0)
    fail(GRADC_INVALID_ARGUMENT, "a linear or cosine schedule needs total_steps");
}

void validate(const gradc_progress &progress) {
  requireCount("step", progress.step);
  requireCount("skipped", progress.skipped);
  requireCount("passes", progress.passes);
  requireCount("epoch", progress.epoch);
  requireCount("sample", progress.sample);
}

} // namespace gradc::rt
