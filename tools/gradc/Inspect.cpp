#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Toolchain.h"
#include "tools/report/Inspection.h"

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

Json inspect(const Arguments &arguments) {
  const std::string &path = arguments.operand;
  if (std::filesystem::is_directory(path)) {
    arguments.forbid(importFlags(), "is for a model, and this is a compiled folder");
    if (!arguments.has("dot"))
      arguments.forbid(drawingFlags(), "needs --dot");
    const CompiledFolder folder(path, arguments.text("name"));
    writePictures(folder, {arguments.text("dot"), arguments.text("entry"), arguments.text("plot")});
    return inspectFolder(folder, trainerOptions(arguments));
  }
  for (const FlagGroup &group : {drawingFlags(), plotFlag(), folderFlags()})
    arguments.forbid(group, "is for a compiled folder, and this is a file");
  if (looksLikeCheckpoint(path)) {
    arguments.forbid(importFlags(), "is for a model, and this is a checkpoint");
    return inspectCheckpoint(path);
  }
  requireCompiler();
  return Json::parse(inspectModel(path, compileOptions(arguments).import));
}

void run(const Arguments &arguments) {
  const Json report = inspect(arguments);
  if (arguments.has("json")) {
    print(dump(report));
  } else {
    print(describeInspection(report));
    for (const std::string &warning : report.value("warnings", std::vector<std::string>()))
      warn(warning);
  }
  if (report.contains("error"))
    refuse(report["error"].get<std::string>());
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
