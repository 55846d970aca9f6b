#include "tools/folder/Export.h"
#include "tools/gradc/Command.h"
#include "tools/gradc/Console.h"
#include "train/weights/ReadWeights.h"

namespace gradc::cli {
namespace {

enum class Format : uint8_t { Onnx, Safetensors, Peft };

FlagGroup onnxFlags() {
  return {
      "ONNX",
      {{"output", "NAME", "Keep only this output, and what it needs. May be repeated"},
       {"external-data", "", "Put the weights in TUNED.onnx.data, as is done past 2 GB anyway"}}};
}

FlagGroup weightsFlags() {
  return {
      "The author's weights",
      {{"base", "FILE", "The author's own safetensors, for what the export rearranged or left out"},
       {"strip-prefix", "NAME",
        "Take this off the names of a model that was exported in a wrapper"}}};
}

void run(const Arguments &arguments) {
  const std::string destination = arguments.required("o");
  const std::string checkpoint = weightsFileIn(arguments.required("checkpoint"));
  const size_t byEnding = destination.ends_with(".safetensors") ? 1 : 0;
  const auto format = static_cast<Format>(
      arguments.choice("format", {"onnx", "safetensors", "peft"}).value_or(byEnding));
  arguments.forbid(format == Format::Onnx ? weightsFlags() : onnxFlags(),
                   format == Format::Onnx ? "is for --format safetensors or peft"
                                          : "is for --format onnx");
  if (format == Format::Peft && arguments.has("base"))
    throw UsageError("--base is for --format safetensors");
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  if (format == Format::Onnx)
    return exportModel(folder, checkpoint, destination,
                       {arguments.all("output"), arguments.has("external-data")}, printedNotes);
  exportWeights(folder, checkpoint, format == Format::Peft ? writePeftAdapter : writeStateDict,
                {destination, folder.file(".safetensors"),
                 arguments.last("base", weightsFileIn).value_or(""),
                 arguments.text("strip-prefix").value_or("")},
                printedNotes);
}

} // namespace

Command exportCommand() {
  const FlagGroup own{
      "",
      {{"checkpoint", "FILE", "The trained weights"},
       {"o", "TUNED.onnx", "The file to write, or the folder of an adapter"},
       {"format", "onnx|safetensors|peft",
        "The model, the author's weights, or an adapter (default: by the name's ending)"},
       nameFlag()}};
  return {"export",
          "DIR --checkpoint FILE -o TUNED.onnx",
          "Write the original model, or its author's files, with trained weights",
          "gradc export net --checkpoint tuned.safetensors -o tuned.onnx",
          {own, onnxFlags(), weightsFlags()},
          run};
}

} // namespace gradc::cli
