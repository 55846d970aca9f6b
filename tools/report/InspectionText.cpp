#include "tools/report/Inspection.h"
#include "tools/report/MemoryReport.h"

#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

std::string cell(const Json &value) {
  if (value.is_string())
    return value;
  if (value.is_boolean())
    return value.get<bool>() ? "yes" : "no";
  if (!value.is_array())
    return value.is_null() ? "" : dump(value);
  std::vector<std::string> parts;
  for (const Json &part : value)
    parts.push_back(cell(part));
  return "[" + join(parts) + "]";
}

/// Adds report[list] with a column for each key that some row has. The first is headed `title`.
void addList(Page &page, const Json &report, const char *list, const char *title,
             std::vector<std::string> keys) {
  const Json rows = report.value(list, Json::array());
  std::erase_if(keys, [&](const std::string &key) {
    return std::ranges::none_of(rows, [&](const Json &row) { return row.contains(key); });
  });
  if (keys.empty())
    return;
  Table table{keys};
  table[0][0] = title;
  for (const Json &row : rows) {
    table.emplace_back();
    for (const std::string &key : keys)
      table.back().push_back(cell(row.value(key, Json())));
  }
  page.addTable(table);
}

void addObject(Page &page, const Json &report, const char *key, std::string (*show)(const Json &)) {
  Table table{{key, ""}};
  const Json object = report.value(key, Json::object());
  for (const auto &item : object.items())
    table.push_back({item.key(), show(item.value())});
  page.addTable(table);
}

void addEntries(Page &page, const Json &report) {
  Table table{{"entry", "partitions", "launches", "scratch", "saved"}};
  for (const Json &entry : report.value("entries", Json::array())) {
    size_t launches = 0;
    for (const Json &partition : entry.at("partitions"))
      launches += partition.at("launches").size();
    table.push_back({entry.at("name"), concat(entry.at("partitions").size()), concat(launches),
                     byteSize(entry.at("scratch_bytes")), byteSize(entry.at("saved_bytes"))});
  }
  page.addTable(table);

  std::map<std::string, size_t> kinds;
  for (const Json &kernel : report.value("kernels", Json::array()))
    ++kinds[kernel.at("kind")];
  table = {{"kernels", "count"}};
  for (const auto &[kind, count] : kinds)
    table.push_back({kind, concat(count)});
  page.addTable(table);
}

} // namespace

Page describeInspection(const Json &report) {
  Page page;
  if (report.contains("entries"))
    page.add(cell(report.at("name")), ", for ",
             report.at("target") == "cuda" ? "CUDA " + cell(report.at("cuda_arch")) + " on " : "",
             cell(report.at("cpu")), " (", cell(report.at("triple")), "), with losses ",
             cell(report.at("losses")), " and optimizer ", cell(report.at("optimizer")), "\n");
  addList(page, report, "dimensions", "dimension", {"name", "min", "max"});
  addList(page, report, "inputs", "input",
          {"name", "type", "shape", "role", "sample_axis", "loss_only", "optional", "has_gradient",
           "evidence"});
  addList(page, report, "outputs", "output", {"name", "type", "shape", "sample_axis"});
  if (report.contains("samples"))
    page.add(cell(report.at("samples")), "\n");
  addList(page, report, "parameters", "parameter",
          {"name", "type", "shape", "role", "trainable", "in_doubt", "author", "layout", "copies",
           "reason"});
  if (const Json lost = report.value("lost_parameters", Json::array()); !lost.empty())
    page.add("listed by the file, but no longer held as they were: ", cell(lost), "\n");
  addList(page, report, "unsupported", "unsupported node", {"node", "op", "domain", "reason"});
  for (const auto &[key, lead] : {std::pair("skipped", "training skips "),
                                  {"why_not_skipped", "training computes padding too: "},
                                  {"cached", "training can cache "},
                                  {"why_not_cached", "training caches no features: "}})
    if (report.contains(key))
      page.add(lead, cell(report.at(key)), "\n");
  addEntries(page, report);
  if (report.contains("entries"))
    addMemoryOverTime(page, report);
  addObject(page, report, "memory", [](const Json &bytes) { return byteSize(bytes); });
  addObject(page, report, "metadata", cell);
  addObject(page, report, "properties", cell);
  for (const Json &name : report.value("unbound_dimensions", Json::array()))
    page.add("dimension '", cell(name), "' needs a range: --dim ", cell(name), "=MIN..MAX");
  return page;
}

} // namespace gradc::tools
