#include "runtime/trainer/Settings.h"

#include "support/Glob.h"

#include <cmath>
#include <numbers>

namespace gradc::rt {
namespace {

double scheduleFactor(const gradc_settings &settings, int64_t step) {
  const auto ratio = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(1, whole));
  };
  if (step < settings.warmup_steps)
    return ratio(step, settings.warmup_steps);
  if (settings.schedule == GRADC_SCHEDULE_CONSTANT)
    return 1;
  const double left = std::max(
      0.0, ratio(settings.total_steps - step, settings.total_steps - settings.warmup_steps));
  return settings.schedule == GRADC_SCHEDULE_LINEAR ? left
                                                    : (1 - std::cos(std::numbers::pi * left)) / 2;
}

/// The finaliser of SplitMix64.
uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

} // namespace

gradc_settings defaultSettings(const Program &program) {
  return {.learning_rate = 1e-3,
          .weight_decay = program->optimizer == GRADC_ABI_OPTIMIZER_ADAMW ? 0.01 : 0,
          .beta1 = 0.9,
          .beta2 = 0.999,
          .epsilon = program->optimizer == GRADC_ABI_OPTIMIZER_ADAMW_ORT ? 1e-6 : 1e-8,
          .bias_correction = 1};
}

gradc_abi_settings callSettings(const gradc_settings &settings, const gradc_progress &progress) {
  const auto correction = [&](double beta) {
    return settings.bias_correction != 0 ? 1 - std::pow(beta, progress.step + 1) : 1;
  };
  return {.random_key = static_cast<int64_t>(scramble(scramble(~settings.seed) + progress.passes)),
          .loss_scale = 1,
          .gradient_scale = 1,
          .learning_rate = settings.learning_rate * scheduleFactor(settings, progress.step),
          .weight_decay = settings.weight_decay,
          .beta1 = settings.beta1,
          .beta2 = settings.beta2,
          .epsilon = settings.epsilon,
          .correction1 = correction(settings.beta1),
          .correction2 = correction(settings.beta2),
          .momentum = settings.momentum,
          .nesterov = static_cast<uint8_t>(settings.nesterov != 0),
          .accumulate = 0};
}

void requireStepsLeft(const gradc_settings &settings, const gradc_progress &progress) {
  if (settings.schedule != GRADC_SCHEDULE_CONSTANT &&
      progress.step >= std::max(settings.total_steps, settings.warmup_steps))
    fail(GRADC_INVALID_STATE, "the schedule ended after ", settings.total_steps,
         " steps, so another would learn nothing: raise total_steps, choose the constant schedule, "
         "or start the schedule again with reset_optimizer");
}

void validateLrScale(const Program &program, double factor) {
  requireBelow("the factor on the learning rate", factor, INFINITY);
  if (factor != 1 && program->abi_version < 2)
    fail(GRADC_INCOMPATIBLE, "program '", program->name,
         "' is from an earlier gradc, and has one learning rate for all parameters: compile it "
         "again");
}

void setLrScale(const Program &program, std::span<double> scales, const char *pattern,
                double factor) {
  program.require(Entry::Optimize);
  validateLrScale(program, factor);
  // A parameter's very name is no pattern, though it may have brackets.
  if (const auto index = program.find(GRADC_PARAMETER, pattern);
      index && hasGradient(*program.parameters()[*index])) {
    scales[*index] = factor;
    return;
  }
  const auto matches = [&](const char *name) {
    return name != nullptr && (std::string_view(name) == pattern || matchesGlob(pattern, name));
  };
  bool any = false;
  for (size_t i = 0; i < scales.size(); ++i) {
    const gradc_abi_tensor &parameter = *program.parameters()[i];
    if (hasGradient(parameter) && (matches(parameter.name) || matches(authorOf(parameter)))) {
      scales[i] = factor;
      any = true;
    }
  }
  if (!any)
    fail(GRADC_INVALID_ARGUMENT, "the pattern '", pattern,
         "' matches no parameter that trains: 'gradc inspect' lists them");
}

gradc_abi_rates ratesOf(const Program &program, const gradc_abi_settings &call, double lrScale) {
  const double rate = call.learning_rate * lrScale;
  const double step = program->optimizer == GRADC_ABI_OPTIMIZER_SGD
                          ? rate
                          : rate * std::sqrt(call.correction2) / call.correction1;
  // Volatile, or some processors would fuse the product with the subtraction and get other bits.
  const volatile double decay = rate * call.weight_decay;
  const double kept = 1 - decay;
  return {step, kept, static_cast<float>(step), static_cast<float>(kept)};
}

} // namespace gradc::rt
