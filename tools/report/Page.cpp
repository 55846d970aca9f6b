#include "tools/report/Page.h"

namespace gradc::tools {

void Page::addTable(const Table &rows) {
  constexpr size_t widest = 60; // One long name should not push every other row off the screen.
  if (rows.size() < 2)
    return;
  std::vector<size_t> widths(rows.front().size());
  for (const auto &row : rows)
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(row[i].size(), widest));
  for (const auto &row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line += train::withoutControls(row[i], false) +
              std::string(widths[i] - std::min(widths[i], row[i].size()) + 2, ' ');
    add(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  add();
}

} // namespace gradc::tools
