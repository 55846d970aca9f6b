#include "tools/report/ScoresText.h"

#include <nlohmann/json.hpp>

namespace gradc::tools {

using namespace train;

Json reportScores(const Evaluation &scores, int64_t samples, std::span<const std::string> names) {
  Json report{{"samples", samples}};
  addScores(report, scores, "");
  for (const auto &[index, counts] : scores.classes)
    report["classes"].push_back({{"index", index},
                                 {"name", index < names.size() ? Json(names[index]) : Json()},
                                 {"count", static_cast<int64_t>(counts.labelled)},
                                 {"precision", counts.precision()},
                                 {"recall", counts.recall()},
                                 {"f1", counts.f1()}});
  return report;
}

Page describeScores(const Evaluation &scores, const Json &report) {
  const auto percent = [](double share) { return fixed(100 * share, 2) + "%"; };
  Page page;
  page.add(counted(report.at("samples"), "sample"), "  ", scores.text(""));
  Table table{{"class", "labels", "precision", "recall", "F1"}};
  for (const Json &row : report.value("classes", Json::array()))
    table.push_back({row["name"].is_null() ? dump(row["index"]) : row["name"].get<std::string>(),
                     dump(row["count"]), percent(row["precision"]), percent(row["recall"]),
                     percent(row["f1"])});
  page.addTable(table);
  return page;
}

} // namespace gradc::tools
