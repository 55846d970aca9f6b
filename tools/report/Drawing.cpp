#include "tools/report/Drawing.h"

#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

/// A quoted label. Graphviz reads escapes and HTML entities in one, and names come from the model.
std::string label(std::span<const std::string> lines) {
  std::string text;
  for (const std::string &line : lines) {
    text += text.empty() ? "" : "\\n";
    for (const char c : line) {
      if (c == '"' || c == '\\')
        text += {'\\', c};
      else if (c == '&')
        text += "&amp;";
      else
        text += static_cast<unsigned char>(c) < ' ' || c == '\x7f' ? '?' : c;
    }
  }
  return "label=\"" + text + "\"";
}

std::string_view colourOf(std::string_view kind) {
  if (kind == "contraction")
    return "#ffd9a8";
  return kind == "elementwise" ? "#d6eaff" : "#dcf2d6";
}

std::string drawLaunch(const Json &launch, const std::string &kind) {
  constexpr size_t maxNodes = 6;
  std::vector<std::string> lines = launch.at("nodes");
  if (const size_t count = lines.size(); count > maxNodes) {
    lines.resize(maxNodes - 1);
    lines.push_back(concat("and ", count - lines.size(), " more"));
  }
  lines.insert(lines.begin(), {concat(launch.at("kernel").get<std::string>(), " (", kind, ")"),
                               concat(significant(launch.at("flops").get<double>() / 1e6, 3),
                                      " MFLOP, ", byteSize(launch.at("bytes")))});
  return concat("[", label(lines), ", fillcolor=\"", colourOf(kind), "\"]");
}

std::string drawHostCall(const Json &call) {
  const std::string domain = call.at("domain");
  const std::array<std::string, 2> lines{
      concat(domain, domain.empty() ? "" : "::", call.at("op").get<std::string>(),
             call.at("backward").get<bool>() ? " (host, backward)" : " (host)"),
      call.at("node").get<std::string>()};
  return concat("[", label(lines), ", shape=hexagon, fillcolor=\"#f5d0e6\"]");
}

const Json &findEntry(const Json &manifest, const std::optional<std::string> &name) {
  std::map<std::string, const Json *> entries;
  std::vector<std::string> names;
  for (const Json &entry : manifest.at("entries"))
    entries[names.emplace_back(entry.at("name"))] = &entry;
  const std::string wanted = name.value_or(entries.contains("partial") ? "partial" : "infer");
  if (!entries.contains(wanted))
    refuse("there is no entry '", wanted, "': choose one of ", join(names));
  return *entries.at(wanted);
}

} // namespace

std::string drawEntry(const Json &manifest, const std::optional<std::string> &name) {
  const Json &entry = findEntry(manifest, name);
  std::map<std::string, std::string> kinds;
  for (const Json &kernel : manifest.at("kernels"))
    kinds[kernel.at("name")] = kernel.at("kind");

  const std::string title =
      concat(manifest.at("name").get<std::string>(), ": ", entry.at("name").get<std::string>());
  std::string dot = concat("digraph {\n  ", label({&title, 1}), "; labelloc=t;\n",
                           "  node [shape=box, style=filled, fontname=Helvetica, fontsize=10];\n");
  std::string edges;
  std::string previous;
  std::string crossing;
  const auto add = [&](const std::string &node, const std::string &attributes) {
    dot += concat("    ", node, " ", attributes, ";\n");
    if (!previous.empty())
      edges += concat("  ", previous, " -> ", node, crossing, ";\n");
    previous = node;
    crossing.clear();
  };
  size_t hostCalls = 0;
  for (size_t index = 0; const Json &partition : entry.at("partitions")) {
    std::vector<std::string> heading{concat("partition ", index)};
    if (entry.at("name") == "partial")
      heading[0] += partition.at("backward").get<bool>() ? ": backward" : ": forward";
    if (const Json &cut = partition.at("cut"); cut.is_string())
      heading.push_back("up to " + cut.get<std::string>());
    dot += concat("  subgraph cluster_", index++, " {\n    ", label(heading), ";\n");
    for (const size_t number : partition.at("launches")) {
      const Json &launch = manifest.at("launches").at(number);
      add(concat("launch", number), drawLaunch(launch, kinds[launch.at("kernel")]));
    }
    for (const Json &call : partition.at("host_calls"))
      add(concat("host", hostCalls++), drawHostCall(call));
    dot += "  }\n";
    crossing =
        concat(" [style=dashed, label=\" ", byteSize(partition.at("saved_bytes")), " saved\"]");
  }
  return dot + edges + "}\n";
}

} // namespace gradc::tools
