// The optimizer's settings, and the values of one update that follow from them.
#pragma once

#include "runtime/program/Program.h"
#include "support/Validation.h"

namespace gradc::rt {

gradc_settings defaultSettings(const Program &program);

/// For the next pass and the next update. Both scales are 1.
gradc_abi_settings callSettings(const gradc_settings &settings, const gradc_progress &progress);

/// Fails once a schedule has ended, since every update would then have a rate of 0.
void requireStepsLeft(const gradc_settings &settings, const gradc_progress &progress);

/// Fails unless the program can update with this factor on its learning rate.
void validateLrScale(const Program &program, double factor);
void setLrScale(const Program &program, std::span<double> scales, const char *pattern,
                double factor);
gradc_abi_rates ratesOf(const Program &program, const gradc_abi_settings &call, double lrScale);

} // namespace gradc::rt
