// Times steps. The reports are what `gradc bench --json` prints.
#pragma once

#include "tools/measure/Stepper.h"

namespace gradc::tools {

struct TimingOptions {
  /// By default, two seconds' worth.
  std::optional<int64_t> steps;
  bool profile = false;
  /// The file for a trace, which implies a profile.
  std::optional<std::string> trace;
};

/// After a warm-up.
Json timeRun(const CompiledFolder &folder, const StepOptions &stepping,
             const TimingOptions &options, const Notes &notify);

/// At least one step, and no warm-up.
Json timeTurn(Stepper &stepper, double seconds);

} // namespace gradc::tools
