#include "tools/folder/Export.h"

#include "tools/folder/InertProgram.h"
#include "train/feed/TableLayouts.h"
#include "train/files/Destinations.h"
#include "train/files/LoadWeights.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace gradc::tools {
namespace {

// The numbers that onnx.proto gives to these fields.
constexpr protozero::pbf_tag_type modelMetadata = 14;
constexpr protozero::pbf_tag_type pairKey = 1;
constexpr protozero::pbf_tag_type pairValue = 2;

/// A model that was exported before has the layout of its earlier training.
std::string withoutLayout(const rt::Source &source) try {
  const std::string_view all = rt::asText(source.bytes());
  protozero::pbf_reader model(all.data(), all.size());
  std::string kept;
  for (const char *start = all.data(); model.next(); start = model.data().data()) {
    if (model.tag() == modelMetadata &&
        model.wire_type() == protozero::pbf_wire_type::length_delimited) {
      protozero::pbf_reader pair = model.get_message();
      if (pair.next(pairKey, protozero::pbf_wire_type::length_delimited) &&
          pair.get_string().starts_with("gradc.data."))
        continue;
    } else {
      model.skip();
    }
    kept.append(start, model.data().data());
  }
  return kept;
} catch (const protozero::exception &) {
  refuse(source.name(), " is damaged, or is not an export template");
}

/// Tells the users of the export which columns it takes and what its classes are called.
std::string withLayout(const rt::Source &source, const data::TableLayout &layout) {
  std::string bytes = withoutLayout(source);
  protozero::pbf_writer model(bytes);
  for (const auto &[name, text] : describeLayout(layout)) {
    protozero::pbf_writer pair(model, modelMetadata);
    pair.add_string(pairKey, "gradc." + name);
    pair.add_string(pairValue, text);
  }
  return bytes;
}

/// With room for weights that an export widens or copies.
bool mayNeedExternalData(const CompiledFolder &folder) {
  return std::filesystem::file_size(folder.file(".safetensors")) +
             std::filesystem::file_size(folder.file(".export")) >
         uintmax_t{500} << 20;
}

} // namespace

void exportModel(const CompiledFolder &folder, const std::string &checkpoint,
                 const std::string &destination, const ExportOptions &options, const Notes &note) {
  Destinations destinations;
  destinations.read({checkpoint});
  destinations.readCompiled(folder.file(""));
  destinations.add(destination, FileKind::Export);
  if (options.externalData || mayNeedExternalData(folder))
    destinations.add(destination + ".data", FileKind::ExportData);
  const InertProgram program(folder);
  Trainer trainer = program.makeTrainer();
  loadWeights(trainer, folder, checkpoint, note);
  if (const data::TableLayout layout = layoutIn(checkpoint); describeLayout(layout).empty())
    trainer.exportOnnx(folder.file(".export"), destination, options);
  else
    trainer.exportOnnx(rt::asBytes(withLayout(rt::Source(folder.file(".export")), layout)),
                       destination, options);
  destinations.markWritten();
}

void exportWeights(const CompiledFolder &folder, const std::string &checkpoint,
                   decltype(writeStateDict) &write, const WeightsRequest &request,
                   const Notes &note) {
  Destinations destinations;
  destinations.read({checkpoint});
  destinations.readCompiled(folder.file(""));
  const InertProgram program(folder);
  Trainer trainer = program.makeTrainer();
  loadWeights(trainer, folder, checkpoint, note);
  write(trainer, folder, request, destinations, note);
}

} // namespace gradc::tools
