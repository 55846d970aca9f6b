#include "tools/report/Inspection.h"

#include "support/CheckpointFormat.h"
#include "tools/report/Drawing.h"
#include "tools/report/MemoryReport.h"
#include "train/data/OrtCheckpoint.h"
#include "train/data/TensorFile.h"
#include "train/files/Destinations.h"

#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

void writeText(const std::string &path, const std::string &text) {
  rt::AtomicFile file(path);
  file.append(text);
  file.commit();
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

Json inspectOurs(const rt::Source &source) {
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

Json inspectOrt(const data::OrtCheckpoint &ort) {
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

} // namespace

void writePictures(const CompiledFolder &folder, const Pictures &pictures) {
  Destinations destinations;
  destinations.readCompiled(folder.file(""));
  if (pictures.drawing)
    destinations.add(*pictures.drawing, FileKind::Drawing);
  if (pictures.memoryPlot)
    destinations.add(*pictures.memoryPlot, FileKind::Plot);
  if (pictures.drawing)
    writeText(*pictures.drawing, drawEntry(folder.wholeManifest(), pictures.drawnEntry));
  if (pictures.memoryPlot)
    writeText(*pictures.memoryPlot, plotMemoryOverTime(folder.wholeManifest()));
}

Json inspectFolder(const CompiledFolder &folder, const gradc_options &options) {
  Json report = folder.wholeManifest();
  report["partitions"] = Json::array();
  for (const Json &entry : report.at("entries"))
    if (entry.at("name") == "partial" ||
        (entry.at("name") == "infer" && report["partitions"].empty()))
      report["partitions"] = entry.at("partitions");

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
    const bool isFused = folder.hasEntry("step");
    report["memory"]["resident_bytes"] = memory.parameter_bytes + memory.optimizer_bytes +
                                         memory.workspace_bytes + memory.device_bytes +
                                         (isFused ? 0 : memory.gradient_bytes);
  } catch (const rt::Failure &failure) {
    // The library of another target cannot be loaded.
    report["warnings"].push_back(concat("memory is not shown: ", failure.what()));
  }
  return report;
}

bool looksLikeCheckpoint(const std::string &path) {
  const data::Blob file = data::mapFile(path);
  return data::OrtCheckpoint::matches(file) || data::isSafetensors(file) ||
         path.ends_with(".safetensors");
}

Json inspectCheckpoint(const std::string &path) {
  const data::Blob file = data::mapFile(path);
  return data::OrtCheckpoint::matches(file) ? inspectOrt(data::OrtCheckpoint(file, path))
                                            : inspectOurs(rt::Source(path));
}

} // namespace gradc::tools
