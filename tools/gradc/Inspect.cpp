#include "runtime/checkpoint/CheckpointFormat.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/CompiledFolder.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Destinations.h"
#include "tools/gradc/Drawing.h"
#include "tools/gradc/MemoryReport.h"
#include "tools/gradc/Toolchain.h"
#include "train/data/OrtCheckpoint.h"
#include "train/data/TensorFile.h"

#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

FlagGroup drawingFlags() {
  return {"",
          {{"dot", "FILE.dot", "Also draw a folder's partitions and kernels, for Graphviz"},
           {"entry", "NAME", "The entry to draw (default: partial, or else infer)"}}};
}

FlagGroup plotFlag() {
  return {"", {{"plot", "FILE.svg", "Also plot a folder's memory over the step"}}};
}

void writeText(const std::string &path, const std::string &text) {
  rt::AtomicFile file(path);
  file.append(text);
  file.commit();
}

Json inspectFolder(const Arguments &arguments) {
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  Destinations destinations;
  destinations.readCompiled(folder.file(""));
  for (const auto &[flag, kind] : {std::pair("dot", FileKind::Drawing), {"plot", FileKind::Plot}})
    if (const auto path = arguments.text(flag))
      destinations.add(*path, kind);
  if (const auto path = arguments.text("dot"))
    writeText(*path, drawEntry(folder.manifest(), arguments.text("entry")));
  else
    arguments.forbid(drawingFlags(), "needs --dot");
  if (const auto path = arguments.text("plot"))
    writeText(*path, plotMemoryOverTime(folder.manifest()));
  Json report = folder.manifest();
  report["partitions"] = Json::array();
  for (const Json &entry : folder.manifest().at("entries"))
    if (entry.at("name") == "partial" ||
        (entry.at("name") == "infer" && report["partitions"].empty()))
      report["partitions"] = entry.at("partitions");

  const gradc_options options = trainerOptions(arguments);
  try {
    const gradc_memory memory = memoryNeeded(folder.program(), options);
    report["memory"] = {
        {"parameter_bytes", memory.parameter_bytes}, {"gradient_bytes", memory.gradient_bytes},
        {"optimizer_bytes", memory.optimizer_bytes}, {"workspace_bytes", memory.workspace_bytes},
        {"partial_bytes", memory.partial_bytes},     {"run_state_bytes", memory.run_state_bytes},
        {"spare_bytes", memory.spare_bytes},         {"total_bytes", memory.total_bytes}};
    if (memory.device_bytes != 0)
      report["memory"]["device_bytes"] = memory.device_bytes;
    // A fused step touches no gradients.
    const bool isFused = rt::Program(folder.program()).find(rt::Entry::Step) != nullptr;
    report["memory"]["resident_bytes"] = memory.parameter_bytes + memory.optimizer_bytes +
                                         memory.workspace_bytes + memory.device_bytes +
                                         (isFused ? 0 : memory.gradient_bytes);
  } catch (const rt::Failure &failure) {
    // The library of another target cannot be loaded.
    report["warnings"].push_back(concat("memory is not shown: ", failure.what()));
  }
  return report;
}

void addTensors(Json &report, const char *list, std::span<const rt::FileTensor> tensors,
                const Json &extra = Json::object()) {
  for (const rt::FileTensor &tensor : tensors) {
    report[list].push_back(
        {{"name", tensor.name}, {"type", rt::typeName(tensor.type)}, {"shape", tensor.shape}});
    report[list].back().update(extra);
  }
}

Json describe(const rt::Properties &properties) {
  Json object = Json::object();
  for (const auto &[name, property] : properties)
    object[name] = std::visit([](const auto &value) { return Json(value); }, property);
  return object;
}

Json inspectCheckpoint(const rt::Source &source) {
  const rt::Safetensors file(source);
  rt::verifyChecksum(file, source);
  const auto info = rt::decodeMetadata(file.metadata, source);
  const auto optimizer = info ? info->optimizer : std::nullopt;
  Json report{{"parameters", Json::array()}, {"metadata", Json::object()}};
  for (const rt::FileTensor &tensor : file.tensors)
    addTensors(report,
               optimizer && tensor.name.starts_with("optimizer/") ? "optimizer_state"
                                                                  : "parameters",
               {&tensor, 1});
  for (const auto &[key, value] : file.metadata)
    if (!info || !key.starts_with("property/"))
      report["metadata"][key] = value;
  if (optimizer) {
    report["step"] = optimizer->progress.step;
    report["learning_rate"] = optimizer->settings.learning_rate;
  }
  if (info)
    report["properties"] = describe(info->properties);
  return report;
}

Json inspectCheckpoint(const data::OrtCheckpoint &ort) {
  Json report{{"parameters", Json::array()}, {"metadata", {{"format", "ONNX Runtime"}}}};
  addTensors(report, "parameters", ort.trainable, {{"trainable", true}});
  addTensors(report, "parameters", ort.frozen, {{"trainable", false}});
  if (ort.optimizer) {
    addTensors(report, "optimizer_state", ort.optimizer->moments);
    report["step"] = ort.optimizer->step;
    report["learning_rate"] = ort.optimizer->learningRate;
    for (const char *key : {"step", "learning_rate"})
      report["metadata"][key] = dump(report[key]);
  }
  report["properties"] = describe(ort.properties);
  return report;
}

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

/// Prints report[list] with a column for each key that some row has. The first is headed `title`.
void printList(const Json &report, const char *list, const char *title,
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
  printTable(table);
}

void printObject(const Json &report, const char *key, std::string (*show)(const Json &)) {
  Table table{{key, ""}};
  const Json object = report.value(key, Json::object());
  for (const auto &item : object.items())
    table.push_back({item.key(), show(item.value())});
  printTable(table);
}

void printEntries(const Json &report) {
  Table table{{"entry", "partitions", "launches", "scratch", "saved"}};
  for (const Json &entry : report.value("entries", Json::array())) {
    size_t launches = 0;
    for (const Json &partition : entry.at("partitions"))
      launches += partition.at("launches").size();
    table.push_back({entry.at("name"), concat(entry.at("partitions").size()), concat(launches),
                     byteSize(entry.at("scratch_bytes")), byteSize(entry.at("saved_bytes"))});
  }
  printTable(table);

  std::map<std::string, size_t> kinds;
  for (const Json &kernel : report.value("kernels", Json::array()))
    ++kinds[kernel.at("kind")];
  table = {{"kernels", "count"}};
  for (const auto &[kind, count] : kinds)
    table.push_back({kind, concat(count)});
  printTable(table);
}

void printReport(const Json &report) {
  if (report.contains("entries"))
    print(cell(report.at("name")), ", for ",
          report.value("target", "cpu") == "cuda" ? "CUDA " + cell(report.at("cuda_arch")) + " on "
                                                  : "",
          cell(report.at("cpu")), " (", cell(report.at("triple")), "), with losses ",
          cell(report.at("losses")), " and optimizer ", cell(report.at("optimizer")), "\n");
  printList(report, "dimensions", "dimension", {"name", "min", "max"});
  printList(report, "inputs", "input",
            {"name", "type", "shape", "role", "sample_axis", "loss_only", "optional",
             "has_gradient", "evidence"});
  printList(report, "outputs", "output", {"name", "type", "shape", "sample_axis"});
  if (report.contains("samples"))
    print(cell(report.at("samples")), "\n");
  printList(report, "parameters", "parameter",
            {"name", "type", "shape", "role", "trainable", "in_doubt", "author", "layout", "copies",
             "reason"});
  if (const Json lost = report.value("lost_parameters", Json::array()); !lost.empty())
    print("listed by the file, but no longer held as they were: ", cell(lost), "\n");
  printList(report, "unsupported", "unsupported node", {"node", "op", "domain", "reason"});
  printEntries(report);
  printMemoryOverTime(report);
  printObject(report, "memory", [](const Json &bytes) { return byteSize(bytes); });
  printObject(report, "metadata", cell);
  printObject(report, "properties", cell);
  for (const Json &name : report.value("unbound_dimensions", Json::array()))
    print("dimension '", cell(name), "' needs a range: --dim ", cell(name), "=MIN..MAX");
  for (const Json &warning : report.value("warnings", Json::array()))
    note("warning: ", cell(warning));
}

Json inspect(const Arguments &arguments) {
  const std::string &path = arguments.operand;
  if (std::filesystem::is_directory(path)) {
    arguments.forbid(importFlags(), "is for a model, and this is a compiled folder");
    return inspectFolder(arguments);
  }
  for (const FlagGroup &group : {drawingFlags(), plotFlag(), folderFlags()})
    arguments.forbid(group, "is for a compiled folder, and this is a file");
  const data::Blob file = data::mapFile(path);
  const bool isOrt = data::OrtCheckpoint::matches(file);
  if (isOrt || data::isSafetensors(file) || path.ends_with(".safetensors")) {
    arguments.forbid(importFlags(), "is for a model, and this is a checkpoint");
    return isOrt ? inspectCheckpoint(data::OrtCheckpoint(file, path))
                 : inspectCheckpoint(rt::Source(path));
  }
  requireCompiler();
  return Json::parse(inspectModel(path, compileOptions(arguments).import));
}

void run(const Arguments &arguments) {
  const Json report = inspect(arguments);
  if (arguments.has("json"))
    print(dump(report));
  else
    printReport(report);
  if (report.contains("error"))
    refuse(cell(report["error"]));
}

} // namespace

Command inspectCommand() {
  return {"inspect",
          "MODEL.onnx|DIR|CHECKPOINT",
          "Describe a model, a compiled folder or a checkpoint",
          "gradc inspect net.onnx --freeze 'features.*'",
          {{"", {{"json", "", "Print JSON"}}},
           drawingFlags(),
           plotFlag(),
           folderFlags(),
           importFlags()},
          run};
}

} // namespace gradc::cli
