#include "tools/measure/Profile.h"

#include "tools/machine/Limits.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

/// The time and the work of one launch, or of several.
struct Cost {
  Cost &operator+=(const Cost &other) {
    ms += other.ms;
    flops += other.flops;
    bytes += other.bytes;
    computingMs += other.computingMs;
    movingMs += other.movingMs;
    limitMs += other.limitMs;
    isKnown &= other.isKnown;
    return *this;
  }

  double ms = 0;
  double flops = 0;
  double bytes = 0;
  /// At the machine's limits, or 0 where those are not known.
  double computingMs = 0, movingMs = 0, limitMs = 0;
  bool isKnown = true;
};

/// What it cannot know is null.
Json describe(const Cost &cost) {
  Json facts{{"ms", cost.ms},    {"gflops", nullptr},   {"gbps", nullptr},
             {"bound", nullptr}, {"limit_ms", nullptr}, {"of_limit", nullptr}};
  if (cost.isKnown) {
    facts["gflops"] = cost.flops / cost.ms / 1e6;
    facts["gbps"] = cost.bytes / cost.ms / 1e6;
  }
  if (cost.isKnown && cost.limitMs > 0) {
    facts["bound"] = cost.computingMs > cost.movingMs ? "compute" : "memory";
    facts["limit_ms"] = cost.limitMs;
    facts["of_limit"] = cost.limitMs / cost.ms;
  }
  return facts;
}

Json measureLimits(const Json &manifest, size_t threads) {
  const std::string_view instructions = machine::instructionSets().front();
  const bool isNarrow =
      manifest.value("options", Json::object()).value("--precision", "") == "bf16";
  return {{"threads", threads},
          {"instructions", instructions},
          {"gflops",
           machine::peakGflops(instructions, threads) * (isNarrow ? machine::bfloat16Gain() : 1)},
          {"gbps", machine::memoryBandwidth(threads)},
          {"cache_gbps", machine::cacheBandwidth(threads)},
          {"cache_bytes", machine::cacheBytes(threads)}};
}

Cost costOf(const Json &launch, double ms, double extent, const Json &limits) {
  Cost cost{ms, launch.at("flops"), launch.at("bytes")};
  cost.isKnown = !launch.contains("at_most");
  if (launch.contains("follows")) {
    const Json &least = launch["follows"];
    const double share = extent / least.at("max").get<double>();
    cost.flops = std::lerp(least.at("flops").get<double>(), cost.flops, share);
    cost.bytes = std::lerp(least.at("bytes").get<double>(), cost.bytes, share);
  }
  if (limits.is_null() || !cost.isKnown)
    return cost;
  const auto msAt = [&](double amount, const char *limit) {
    return amount / limits[limit].get<double>() / 1e6;
  };
  // Each run of a kernel may find as much in the caches as they hold.
  const double cached = launch.value("runs", 1.0) * limits["cache_bytes"].get<double>();
  cost.computingMs = msAt(cost.flops, "gflops");
  cost.movingMs = std::max(msAt(cost.bytes, "cache_gbps"), msAt(cost.bytes - cached, "gbps"));
  cost.limitMs = std::max(cost.computingMs, cost.movingMs);
  return cost;
}

struct Measured {
  size_t launch;
  Cost cost;
};

/// Joins the launches that have the same key. The group with the largest `rank` comes first.
Json joined(std::span<const Measured> all, const auto &keyOf, const auto &head, const auto &rank) {
  std::map<std::string, std::pair<std::vector<size_t>, Cost>> groups;
  for (const auto &[launch, cost] : all) {
    auto &[members, total] = groups[keyOf(launch)];
    members.push_back(launch);
    total += cost;
  }
  std::vector<std::pair<double, Json>> ranked;
  for (const auto &[key, group] : groups) {
    Json row = head(key, group.first.front());
    row["launches"] = group.first;
    row.update(describe(group.second));
    ranked.emplace_back(rank(group.second), std::move(row));
  }
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<double, Json>::first);
  Json rows = Json::array();
  for (auto &[ignored, row] : ranked)
    rows.push_back(std::move(row));
  return rows;
}

} // namespace

void addProfile(Json &report, const Timeline &timeline, const Json &manifest,
                const gradc_options &options) {
  const Json limits = timeline.atLargestDimensions && manifest.at("target") == "cpu"
                          ? measureLimits(manifest, options.threads != 0 ? options.threads
                                                                         : gradc_default_threads())
                          : Json();
  const Json &launches = manifest.at("launches");
  std::vector<Measured> all;
  Json rows = Json::array();
  for (size_t i = 0; i < launches.size(); ++i) {
    if (timeline.launchMs[i].empty())
      continue;
    Cost cost = costOf(launches[i], median(timeline.launchMs[i]), median(timeline.launchExtents[i]),
                       limits);
    cost.isKnown &= timeline.atLargestDimensions;
    all.push_back({i, cost});
    Json row{{"launch", i}, {"kernel", launches[i].at("kernel")}};
    row.update(describe(cost));
    row["nodes"] = launches[i].at("nodes");
    rows.push_back(std::move(row));
  }
  const auto nameOf = [&](size_t launch) {
    return launches[launch].at("kernel").get<std::string>();
  };
  report["limits"] = limits;
  report["kinds"] = joined(
      all, [&](size_t launch) { return nameOf(launch).substr(0, nameOf(launch).find('_')); },
      [](const std::string &kind, size_t) { return Json{{"kind", kind}}; },
      [](const Cost &cost) { return cost.ms; });
  // Parallel tiles all have one name, and are told apart by their work.
  report["kernels"] = joined(
      all,
      [&](size_t i) {
        return concat(nameOf(i), dump(launches[i].at("flops")), "/", dump(launches[i].at("bytes")));
      },
      [&](const std::string &, size_t first) {
        return Json{{"kernel", nameOf(first)}, {"nodes", launches[first].at("nodes")}};
      },
      [](const Cost &cost) { return cost.ms - cost.limitMs; });
  report["profile"] = std::move(rows);
}

} // namespace gradc::tools
