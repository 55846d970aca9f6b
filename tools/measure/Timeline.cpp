#include "tools/measure/Timeline.h"

#include "support/Clock.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

constexpr int traceVersion = 1;
constexpr size_t maxSteps = 1000;
constexpr size_t maxTracedSteps = 10;
/// No further step is traced after this many, since a viewer has to hold them all.
constexpr size_t enoughSpans = 100'000;

using Spans = std::vector<Timeline::Span>;

/// A launch starts where the one before it ended.
void endSpan(void *context, int64_t launch) {
  Spans &spans = *static_cast<Spans *>(context);
  spans.push_back({launch, spans.back().end, now()});
}

} // namespace

Timeline recordSteps(Stepper &stepper, const Json &manifest, size_t steps) {
  const size_t launches = manifest.at("launches").size();
  Timeline timeline{.atLargestDimensions = stepper.atLargestDimensions()};
  timeline.launchMs.resize(launches);
  Spans spans;
  spans.reserve(launches + 1);
  stepper.trainer.setTrace(endSpan, &spans);
  for (size_t step = 0; step < std::min(steps, maxSteps); ++step) {
    stepper.nextInputs();
    const double start = now();
    spans.assign(1, {Timeline::Span::wholeStep, start, start});
    stepper.step();
    spans.front().end = now();

    std::vector<double> ms(launches);
    for (const Timeline::Span &span : std::span(spans).subspan(1))
      if (static_cast<size_t>(span.launch) < launches)
        ms[span.launch] += 1e3 * (span.end - span.start);
    for (size_t launch = 0; launch < launches; ++launch)
      if (ms[launch] > 0)
        timeline.launchMs[launch].push_back(ms[launch]);
    if (step < maxTracedSteps && timeline.spans.size() < enoughSpans)
      timeline.spans.insert(timeline.spans.end(), spans.begin(), spans.end());
  }
  stepper.trainer.setTrace(nullptr, nullptr);
  return timeline;
}

void writeTrace(rt::Sink &sink, const Timeline &timeline, const Json &report) {
  std::map<int64_t, const Json *> rows;
  for (const Json &row : report.at("profile"))
    rows[row.at("launch")] = &row;
  // Eighths of a microsecond are exact both as doubles and in a viewer's nanoseconds, so rounding
  // never makes neighbours overlap.
  const auto microseconds = [&](double time) {
    return std::round(8e6 * (time - timeline.spans.front().start)) / 8;
  };

  std::string text = concat(R"({"otherData":{"format":"gradc-trace","version":)", traceVersion,
                            R"(},"traceEvents":[)", "\n",
                            R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"gradc"}})");
  for (const Timeline::Span &span : timeline.spans) {
    Json event{{"ph", "X"},
               {"pid", 1},
               {"tid", 1},
               {"ts", microseconds(span.start)},
               {"dur", microseconds(span.end) - microseconds(span.start)},
               {"cat", "step"},
               {"name", "step"}};
    if (const auto row = rows.find(span.launch); row != rows.end())
      event.update(
          {{"cat", "kernel"}, {"name", row->second->at("kernel")}, {"args", *row->second}});
    else if (span.launch != Timeline::Span::wholeStep)
      continue;
    text += ",\n" + event.dump(-1, ' ', false, Json::error_handler_t::replace);
    if (text.size() > size_t{1} << 20)
      sink.append(std::exchange(text, {}));
  }
  sink.append(text + "\n]}\n");
}

} // namespace gradc::tools
