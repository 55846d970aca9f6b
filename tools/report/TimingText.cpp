#include "tools/report/TimingText.h"

#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

std::string percent(double fraction) { return fixed(100 * fraction, 1) + "%"; }

void addRows(Page &page, const std::string &firstColumn, std::span<const Json> rows,
             double totalMs) {
  const auto rate = [](const Json &value) { return value.is_null() ? "-" : fixed(value, 1); };
  const std::string name = rows.front().contains("kind") ? "kind" : "kernel";
  Table table{{firstColumn, name, "ms", "share", "GFLOP/s", "GB/s", "bound", "of limit",
               name == "kind" ? "" : "nodes"}};
  for (const Json &row : rows) {
    const Json &first = row[firstColumn];
    const bool limited = !row["bound"].is_null();
    table.push_back(
        {first.is_array() ? concat(first.size()) : dump(first), row[name], fixed(row["ms"], 4),
         percent(row["ms"].get<double>() / totalMs), rate(row["gflops"]), rate(row["gbps"]),
         limited ? row["bound"].get<std::string>() : "-", limited ? percent(row["of_limit"]) : "-",
         join(row.value("nodes", std::vector<std::string>()))});
  }
  page.addTable(table);
}

void addProfile(Page &page, const Json &report) {
  constexpr size_t kernelsShown = 20;
  const std::span rows(report["profile"].get_ref<const Json::array_t &>());
  const std::span kernels(report["kernels"].get_ref<const Json::array_t &>());
  double totalMs = 0;
  double limitedMs = 0;
  double totalLimitMs = 0;
  for (const Json &row : rows) {
    totalMs += row["ms"].get<double>();
    limitedMs += row["limit_ms"].is_null() ? 0 : row["ms"].get<double>();
    totalLimitMs += row["limit_ms"].is_null() ? 0 : row["limit_ms"].get<double>();
  }
  if (rows.empty())
    return;

  addRows(page, "launches", report["kinds"].get_ref<const Json::array_t &>(), totalMs);
  page.add("Each launch:");
  addRows(page, "launch", rows, totalMs);
  page.add("The kernels with the most time to gain:");
  addRows(page, "launches", kernels.first(std::min(kernels.size(), kernelsShown)), totalMs);
  if (const Json &limits = report["limits"]; !limits.is_null())
    page.add("The limits on ", counted(limits["threads"], "thread"), " are ",
             fixed(limits["gflops"], 1), " GFLOP/s (", limits["instructions"].get<std::string>(),
             "), ", fixed(limits["cache_gbps"], 1), " GB/s within ",
             byteSize(limits["cache_bytes"]), " of caches, and ", fixed(limits["gbps"], 1),
             " GB/s beyond. At those the kernels whose work is known would take ",
             significant(totalLimitMs), " ms, which is ", percent(totalLimitMs / limitedMs),
             " of their time");
}

} // namespace

Page describeTiming(const Json &report) {
  Page page;
  if (report.contains("profile"))
    addProfile(page, report);
  page.add(significant(report["step_ms"]), " ms a step (", report["step"].get<std::string>(),
           "): the median of ", report["steps"].get<size_t>(), ", from ",
           significant(report["min_ms"]), " to ", significant(report["max_ms"]));
  page.add(byteSize(report["peak_rss_bytes"]), " resident at the peak");
  return page;
}

} // namespace gradc::tools
