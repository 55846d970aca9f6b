// The ranges of the settings and the progress, whether a caller or a checkpoint gives them.
#pragma once

#include "support/Failure.h"

namespace gradc::rt {

/// Requires 0 <= value < limit, which no NaN meets.
void requireBelow(std::string_view name, double value, double limit);
void requireCount(std::string_view name, int64_t value);

void validate(const gradc_settings &settings);
void validate(const gradc_progress &progress);

} // namespace gradc::rt
