#include "tools/measure/Profile.h"

#include "tools/machine/Limits.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

/// The time and the work of one launch, or of several.
struct Cost {
  double ms = 0;
  double flops = 0;
  double bytes = 0;
};

/// Sets a cost against the machine. What it cannot know is null.
class Roofline {
public:
  Roofline(bool workIsKnown, bool onCpu, size_t threads) : workIsKnown(workIsKnown) {
    if (!workIsKnown || !onCpu)
      return;
    const std::string_view instructions = machine::instructionSets().front();
    limits = {{"threads", threads},
              {"instructions", instructions},
              {"gflops", machine::peakGflops(instructions, threads)},
              {"gbps", machine::memoryBandwidth(threads)}};
  }

  Json describe(const Cost &cost) const {
    Json facts{{"ms", cost.ms},    {"gflops", nullptr},   {"gbps", nullptr},
               {"bound", nullptr}, {"limit_ms", nullptr}, {"of_limit", nullptr}};
    if (workIsKnown) {
      facts["gflops"] = cost.flops / cost.ms / 1e6;
      facts["gbps"] = cost.bytes / cost.ms / 1e6;
    }
    if (!limits.is_null()) {
      const double computing = cost.flops / limits["gflops"].get<double>() / 1e6;
      const double moving = cost.bytes / limits["gbps"].get<double>() / 1e6;
      facts["bound"] = computing > moving ? "compute" : "memory";
      facts["limit_ms"] = std::max(computing, moving);
      facts["of_limit"] = std::max(computing, moving) / cost.ms;
    }
    return facts;
  }

  Json limits;

private:
  bool workIsKnown;
};

double limitMs(const Json &row) {
  return row["limit_ms"].is_null() ? 0 : row["limit_ms"].get<double>();
}

double msOverLimit(const Json &row) { return row["ms"].get<double>() - limitMs(row); }

/// Joins the launches of each kernel. The one with the most time to gain comes first.
Json byKernel(const Json &rows, const Json &launches, const Roofline &roofline) {
  // Parallel tiles all have one name, and are told apart by their work.
  std::map<std::tuple<std::string, double, double>, std::vector<const Json *>> groups;
  for (const Json &row : rows) {
    const Json &launch = launches[row["launch"].get<size_t>()];
    groups[{row["kernel"], launch.at("flops"), launch.at("bytes")}].push_back(&row);
  }
  std::vector<Json> kernels;
  for (const auto &[key, members] : groups) {
    const auto &[name, flops, bytes] = key;
    Json kernel{{"kernel", name}, {"launches", Json::array()}};
    Cost total{0, flops * members.size(), bytes * members.size()};
    for (const Json *row : members) {
      kernel["launches"].push_back(row->at("launch"));
      total.ms += row->at("ms").get<double>();
    }
    kernel.update(roofline.describe(total));
    kernel["nodes"] = members.front()->at("nodes");
    kernels.push_back(std::move(kernel));
  }
  std::ranges::stable_sort(kernels, std::greater(), msOverLimit);
  return kernels;
}

} // namespace

void addProfile(Json &report, const Timeline &timeline, const Json &manifest,
                const gradc_options &options) {
  const Roofline roofline(timeline.atLargestDimensions, manifest.at("target") == "cpu",
                          options.threads != 0 ? options.threads : gradc_default_threads());
  const Json &launches = manifest.at("launches");
  Json rows = Json::array();
  for (size_t i = 0; i < launches.size(); ++i) {
    if (timeline.launchMs[i].empty())
      continue;
    const Json &launch = launches[i];
    Json row{{"launch", i}, {"kernel", launch.at("kernel")}};
    row.update(
        roofline.describe({median(timeline.launchMs[i]), launch.at("flops"), launch.at("bytes")}));
    row["nodes"] = launch.at("nodes");
    rows.push_back(std::move(row));
  }
  report["limits"] = roofline.limits;
  report["kernels"] = byKernel(rows, launches, roofline);
  report["profile"] = std::move(rows);
}

} // namespace gradc::tools
