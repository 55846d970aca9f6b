// When each kernel of some steps ran.
#pragma once

#include "runtime/platform/Files.h"
#include "tools/measure/Stepper.h"

namespace gradc::tools {

struct Timeline {
  struct Span {
    static constexpr int64_t wholeStep = -1;

    int64_t launch = wholeStep;
    double start = 0; ///< Both in the seconds of now().
    double end = 0;
    int64_t extent = 0; ///< The computed one that the launch's work follows, if it follows one.
  };

  /// For each of the manifest's launches, its milliseconds in each step in which it ran.
  std::vector<std::vector<double>> launchMs;
  /// The same for that extent.
  std::vector<std::vector<double>> launchExtents;
  /// Of the first few steps. A step comes before its launches.
  std::vector<Span> spans;
  bool atLargestDimensions = false;
};

Timeline recordSteps(Stepper &stepper, const Json &manifest, size_t steps);

/// In Chrome's trace event format. `report` has the profile, which describes the launches.
void writeTrace(rt::Sink &sink, const Timeline &timeline, const Json &report);

} // namespace gradc::tools
