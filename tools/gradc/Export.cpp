#include "runtime/export/OnnxFields.h"
#include "runtime/export/Wire.h"
#include "tools/gradc/Destinations.h"
#include "tools/gradc/InertProgram.h"
#include "tools/gradc/LoadWeights.h"
#include "tools/gradc/TableFlags.h"

namespace gradc::cli {
namespace {

/// Tells the users of the export which columns it takes and what its classes are called.
std::string withLayout(const rt::Source &source, const data::TableLayout &layout) {
  using namespace rt::field;
  const auto parts = describeLayout(layout);
  const rt::Message model(source, source.bytes());
  std::string bytes;
  // A model that was exported before has those of its earlier training.
  for (const rt::Field &field : model.fields)
    if (field.number != ModelMetadata ||
        !model.nested(field.payload).text(PairKey).starts_with("gradc.data."))
      bytes += rt::asText(field.encoded);
  for (const auto &[name, text] : parts)
    bytes += rt::encodeText(ModelMetadata, rt::encodeText(PairKey, "gradc." + name) +
                                               rt::encodeText(PairValue, text));
  return bytes;
}

/// With room for weights that an export widens or copies.
bool mayNeedExternalData(const CompiledFolder &folder) {
  return std::filesystem::file_size(folder.file(".safetensors")) +
             std::filesystem::file_size(folder.file(".export")) >
         uintmax_t{500} << 20;
}

void run(const Arguments &arguments) {
  const std::string destination = arguments.required("o");
  const std::string checkpoint = arguments.required("checkpoint");
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  Destinations destinations;
  destinations.read({checkpoint});
  destinations.readCompiled(folder.file(""));
  destinations.add(destination, FileKind::Export);
  if (arguments.has("external-data") || mayNeedExternalData(folder))
    destinations.add(destination + ".data", FileKind::ExportData);
  const InertProgram program(folder);
  Trainer trainer = program.makeTrainer();
  loadWeights(trainer, checkpoint);
  const ExportOptions options{arguments.all("output"), arguments.has("external-data")};
  if (const data::TableLayout layout = layoutIn(checkpoint); describeLayout(layout).empty())
    trainer.exportOnnx(folder.file(".export"), destination, options);
  else
    trainer.exportOnnx(rt::asBytes(withLayout(rt::Source(folder.file(".export")), layout)),
                       destination, options);
  destinations.markWritten();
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
