#include "tools/folder/Export.h"
#include "tools/gradc/Command.h"
#include "tools/gradc/Console.h"

namespace gradc::cli {
namespace {

void run(const Arguments &arguments) {
  const std::string destination = arguments.required("o");
  const std::string checkpoint = arguments.required("checkpoint");
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  exportModel(folder, checkpoint, destination,
              {arguments.all("output"), arguments.has("external-data")}, printedNotes);
}

} // namespace

Command exportCommand() {
  const FlagGroup own{
      "",
      {{"checkpoint", "FILE", "The trained weights"},
       {"o", "TUNED.onnx", "The file to write"},
       {"output", "NAME", "Keep only this output, and what it needs. May be repeated"},
       {"external-data", "", "Put the weights in TUNED.onnx.data, as is done past 2 GB anyway"},
       nameFlag()}};
  return {"export",
          "DIR --checkpoint FILE -o TUNED.onnx",
          "Write the original model with trained weights",
          "gradc export net --checkpoint tuned.safetensors -o tuned.onnx",
          {own},
          run};
}

} // namespace gradc::cli
