#include "tools/gradc/Command.h"
#include "tools/gradc/Console.h"
#include "tools/measure/Timing.h"
#include "tools/report/TimingText.h"

#include <iostream>
#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

/// Lets another program alternate this one with others, without a new process for each turn.
void takeTurns(Stepper &stepper) {
  for (std::string line; std::getline(std::cin, line);) {
    const auto milliseconds = parseInteger(line.substr(0, line.find_last_not_of(" \r") + 1));
    if (!milliseconds || *milliseconds < 0)
      refuse("--turns reads a whole number of milliseconds from each line, not '",
             line.substr(0, 40), "'");
    print(timeTurn(stepper, *milliseconds / 1e3).dump());
    std::fflush(stdout);
  }
}

FlagGroup singleRunFlags() {
  return {"",
          {{"steps", "N", "How many steps to time (default: two seconds' worth)"},
           {"profile", "", "Also time each kernel against this machine's limits"},
           {"trace", "FILE", "Profile, and write a few steps as a trace that Perfetto opens"}}};
}

std::pair<std::string, int64_t> parseExtent(const std::string &text) {
  const std::string name = text.substr(0, text.rfind('='));
  const auto extent = parseInteger(text.substr(std::min(name.size() + 1, text.size())));
  if (!extent)
    throw UsageError("expected --dim NAME=N, not '", text, "'");
  return {name, *extent};
}

void run(const Arguments &arguments) {
  if (arguments.has("turns"))
    arguments.forbid(singleRunFlags(), "does not go with --turns");
  if (arguments.has("inputs") && arguments.has("dim"))
    throw UsageError("--dim does not go with --inputs, whose shapes give the extents");
  const TimingOptions timing{arguments.integer("steps", 1), arguments.has("profile"),
                             arguments.text("trace")};
  const StepOptions stepping{trainerOptions(arguments), arguments.all("inputs"),
                             arguments.each("dim", parseExtent)};
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  if (arguments.has("turns")) {
    Stepper stepper(folder, stepping, printedNotes);
    takeTurns(stepper);
  } else if (const Json report = timeRun(folder, stepping, timing, printedNotes);
             arguments.has("json")) {
    print(dump(report));
  } else {
    print(describeTiming(report));
  }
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
