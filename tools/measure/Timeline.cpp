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

struct Recorder {
  /// A launch starts where the one before it ended.
  static void endSpan(void *context, int64_t launch) {
    auto &[trainer, followed, spans] = *static_cast<Recorder *>(context);
    spans.push_back({launch, spans.back().end, now()});
    if (static_cast<size_t>(launch) < followed.size() && followed[launch])
      gradc_computed_extent(trainer, *followed[launch], &spans.back().extent);
  }

  gradc_trainer *trainer;
  std::vector<std::optional<size_t>> followed;
  std::vector<Timeline::Span> spans;
};

} // namespace

Timeline recordSteps(Stepper &stepper, const Json &manifest, size_t steps) {
  const size_t launches = manifest.at("launches").size();
  Timeline timeline{.atLargestDimensions = stepper.atLargestDimensions()};
  timeline.launchMs.resize(launches);
  timeline.launchExtents.resize(launches);
  Recorder recorder{stepper.trainer.handle()};
  for (const Json &launch : manifest.at("launches"))
    recorder.followed.push_back(launch.contains("follows")
                                    ? std::optional(launch["follows"].at("computed").get<size_t>())
                                    : std::nullopt);
  std::vector<Timeline::Span> &spans = recorder.spans;
  spans.reserve(launches + 1);
  stepper.trainer.setTrace(Recorder::endSpan, &recorder);
  for (size_t step = 0; step < std::min(steps, maxSteps); ++step) {
    stepper.nextInputs();
    const double start = now();
    spans.assign(1, {Timeline::Span::wholeStep, start, start});
    stepper.step();
    spans.front().end = now();

    std::map<size_t, std::pair<double, int64_t>> ran;
    for (const Timeline::Span &span : std::span(spans).subspan(1))
      if (static_cast<size_t>(span.launch) < launches)
        ran[span.launch] = {ran[span.launch].first + (1e3 * (span.end - span.start)), span.extent};
    for (const auto &[launch, own] : ran) {
      timeline.launchMs[launch].push_back(own.first);
      timeline.launchExtents[launch].push_back(static_cast<double>(own.second));
    }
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
