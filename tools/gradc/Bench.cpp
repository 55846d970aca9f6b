#include "runtime/platform/Files.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Destinations.h"
#include "tools/gradc/Profile.h"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

namespace gradc::cli {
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

/// Lets another program alternate this one with others, without a new process for each turn.
void takeTurns(Stepper &stepper) {
  for (std::string line; std::getline(std::cin, line);) {
    const auto milliseconds = parseInteger(line.substr(0, line.find_last_not_of(" \r") + 1));
    if (!milliseconds || *milliseconds < 0)
      refuse("--turns reads a whole number of milliseconds from each line, not '",
             line.substr(0, 40), "'");
    print(describe(stepper, timeSteps(stepper, 1, *milliseconds / 1e3)).dump());
    std::fflush(stdout);
  }
}

FlagGroup singleRunFlags() {
  return {"",
          {{"steps", "N", "How many steps to time (default: two seconds' worth)"},
           {"profile", "", "Also time each kernel against this machine's limits"},
           {"trace", "FILE", "Profile, and write a few steps as a trace that Perfetto opens"}}};
}

/// Opened early, so that a wrong path costs no waiting.
std::unique_ptr<rt::AtomicFile> openTrace(const CompiledFolder &folder,
                                          const Arguments &arguments) {
  const auto path = arguments.text("trace");
  if (!path)
    return nullptr;
  Destinations destinations;
  destinations.read(arguments.all("inputs"));
  destinations.readCompiled(folder.file(""));
  destinations.add(*path, FileKind::Trace);
  return std::make_unique<rt::AtomicFile>(*path);
}

void run(const Arguments &arguments) {
  if (arguments.has("turns"))
    arguments.forbid(singleRunFlags(), "does not go with --turns");
  if (arguments.has("inputs") && arguments.has("dim"))
    throw UsageError("--dim does not go with --inputs, whose shapes give the extents");
  const auto steps = arguments.integer("steps", 1);
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  const auto traceFile = openTrace(folder, arguments);
  Stepper stepper(folder, arguments);
  if (arguments.has("turns")) {
    takeTurns(stepper);
    return;
  }

  timeSteps(stepper, 2, steps ? 0 : 0.2); // Pages are touched and caches filled.
  const std::vector<double> times = timeSteps(stepper, steps.value_or(5), steps ? 0 : 2);
  Json report = describe(stepper, times);
  if (arguments.has("profile") || traceFile) {
    const Timeline timeline = recordSteps(stepper, folder.manifest(), times.size());
    addProfile(report, timeline, folder.manifest(), trainerOptions(arguments));
    if (traceFile) {
      writeTrace(*traceFile, timeline, report);
      traceFile->commit();
    }
  }

  if (arguments.has("json")) {
    print(dump(report));
    return;
  }
  if (report.contains("profile"))
    printProfile(report);
  print(significant(report["step_ms"]), " ms a step (", stepper.description(), "): the median of ",
        times.size(), ", from ", significant(report["min_ms"]), " to ",
        significant(report["max_ms"]));
  print(byteSize(report["peak_rss_bytes"]), " resident at the peak");
}

} // namespace

Command benchCommand() {
  const FlagGroup own{
      "",
      {{"dim", "NAME=N", "An extent other than the largest"},
       {"inputs", "[INPUT=]FILE", "Take batches from these tensors, in place of random ones"},
       {"turns", "", "For each line of standard input, time that many ms and print a line of JSON"},
       {"json", "", "Print JSON"}}};
  return {"bench",
          "DIR",
          "Time training steps on random inputs",
          "gradc bench net --profile --trace steps.json",
          {singleRunFlags(), own, folderFlags()},
          run};
}

} // namespace gradc::cli
