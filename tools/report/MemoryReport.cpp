#include "tools/report/MemoryReport.h"

#include "train/files/Plot.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

Table largestTensors(const Json &peak) {
  constexpr size_t listed = 10;
  Table table;
  double rest = 0;
  for (const Json &tensor : peak) {
    if (table.size() < listed)
      table.push_back({byteSize(tensor.at("bytes")), tensor.at("node")});
    else
      rest += tensor.at("bytes").get<double>();
  }
  if (peak.size() > listed)
    table.push_back({byteSize(rest), counted(std::ssize(peak) - listed, "other")});
  return table;
}

/// Each column has the most that its launches use.
void addChart(Page &page, const std::vector<double> &bytes) {
  constexpr int rows = 8;
  constexpr size_t mostColumns = 72;
  const size_t columns = std::min(bytes.size(), mostColumns);
  std::vector<double> heights(columns);
  for (size_t i = 0; i < bytes.size(); ++i)
    heights[i * columns / bytes.size()] = std::max(heights[i * columns / bytes.size()], bytes[i]);
  const double peak = std::ranges::max(heights);
  const std::string top = byteSize(peak);
  for (int row = rows; row > 0; --row) {
    std::string line = (row == rows ? top : std::string(top.size(), ' ')) + " |";
    for (const double height : heights)
      line += std::lround(height / peak * rows) >= row ? '#' : ' ';
    page.add(line.erase(line.find_last_not_of(' ') + 1));
  }
  page.add(std::string(top.size() - 1, ' '), "0 +", std::string(columns, '-'), "\n");
}

std::string captionOf(const Json &memory) {
  const int64_t repeats = memory.at("repeats");
  return concat("workspace over the ", memory.at("bytes").size(), " launches of '",
                memory.at("entry").get<std::string>(), "'",
                repeats == 0 ? "" : concat(", of which ", repeats, " recompute"));
}

} // namespace

void addMemoryOverTime(Page &page, const Json &manifest) {
  const Json &memory = manifest.at("memory_over_time");
  const std::vector<double> bytes = memory.at("bytes");
  if (std::ranges::none_of(bytes, [](double used) { return used > 0; }))
    return;
  page.add(captionOf(memory));
  addChart(page, bytes);
  Table table = largestTensors(memory.at("peak"));
  table.insert(table.begin(), {"at the peak", "the result of"});
  page.addTable(table);
}

std::string plotMemoryOverTime(const Json &manifest) {
  const Json &memory = manifest.at("memory_over_time");
  std::vector<std::string> notes{"At the peak, the results of:"};
  for (const auto &row : largestTensors(memory.at("peak")))
    notes.push_back(concat(row[1], " (", row[0], ")"));
  return plotMemory(memory.at("bytes").get<std::vector<double>>(), captionOf(memory), notes);
}

} // namespace gradc::tools
