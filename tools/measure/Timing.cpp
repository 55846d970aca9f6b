#include "tools/measure/Timing.h"

#include "support/Clock.h"
#include "tools/measure/Profile.h"
#include "train/files/Destinations.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

/// getrusage() would also count the process that started this one.
int64_t peakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == "VmHWM:")
      status >> kibibytes;
  return kibibytes * 1024;
}

/// The milliseconds of each step, until there are `steps` of them and `seconds` have passed.
std::vector<double> timeSteps(Stepper &stepper, int64_t steps, double seconds) {
  std::vector<double> times;
  for (const double end = now() + seconds; std::ssize(times) < steps || now() < end;) {
    double start = now();
    stepper.nextInputs();
    // A device is still at work on the step before, so that time counts too.
    if (!stepper.runsOnDevice())
      start = now();
    stepper.step();
    times.push_back(1e3 * (now() - start));
  }
  return times;
}

Json describe(const Stepper &stepper, const std::vector<double> &times) {
  Json report{{"step_ms", median(times)},          {"min_ms", std::ranges::min(times)},
              {"max_ms", std::ranges::max(times)}, {"steps", times.size()},
              {"step", stepper.description()},     {"peak_rss_bytes", peakResidentBytes()}};
  if (stepper.loss)
    report["loss"] = *stepper.loss;
  return report;
}

} // namespace

Json timeRun(const CompiledFolder &folder, const StepOptions &stepping,
             const TimingOptions &options, const Notes &notify) {
  // Opened early, so that a wrong path costs no waiting.
  std::optional<rt::AtomicFile> traceFile;
  if (options.trace) {
    Destinations destinations;
    destinations.read(stepping.inputs);
    destinations.readCompiled(folder.file(""));
    destinations.add(*options.trace, FileKind::Trace);
    traceFile.emplace(*options.trace);
  }

  Stepper stepper(folder, stepping, notify);
  const std::optional<int64_t> steps = options.steps;
  timeSteps(stepper, 2, steps ? 0 : 0.2); // Pages are touched and caches filled.
  const std::vector<double> times = timeSteps(stepper, steps.value_or(5), steps ? 0 : 2);
  Json report = describe(stepper, times);
  if (options.profile || traceFile) {
    const Json manifest = folder.wholeManifest();
    const Timeline timeline = recordSteps(stepper, manifest, times.size());
    addProfile(report, timeline, manifest, stepping.trainer);
    if (traceFile) {
      writeTrace(*traceFile, timeline, report);
      traceFile->commit();
    }
  }
  return report;
}

Json timeTurn(Stepper &stepper, double seconds) {
  return describe(stepper, timeSteps(stepper, 1, seconds));
}

} // namespace gradc::tools
