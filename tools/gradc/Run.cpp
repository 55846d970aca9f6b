#include "tools/folder/CompiledFolder.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/PictureFlags.h"
#include "tools/gradc/TableFlags.h"
#include "train/data/Text.h"
#include "train/data/pictures/Pictures.h"
#include "train/evaluate/Inference.h"
#include "train/evaluate/Predictions.h"
#include "train/files/Destinations.h"
#include "train/files/LoadWeights.h"
#include "train/weights/ReadWeights.h"

#include <algorithm>

namespace gradc::cli {
namespace {

void noteInitialWeights(const CompiledFolder &folder) {
  if (std::ranges::any_of(describe(folder.program(), GRADC_PARAMETER),
                          &gradc_tensor_info::has_gradient))
    note("using the untrained weights that the model was compiled with: training leaves its own in "
         "a file, for --checkpoint");
}

struct RunRequest {
  std::string folder;
  std::optional<std::string> name;
  DataInFiles inputs;
  std::string destination;
  bool asTable = false;
  Wanted wanted = Wanted::Outputs;
  std::optional<std::string> checkpoint;
  int64_t seed = 0;
  gradc_options trainer{};
};

RunRequest parseRequest(const Arguments &arguments) {
  const std::string destination = arguments.required("o");
  const bool asTable =
      data::foldCase(std::filesystem::path(destination).extension().string()) == ".csv";
  if (asTable && arguments.has("gradients"))
    throw UsageError("--gradients writes safetensors, not CSV");
  return {.folder = arguments.operand,
          .name = arguments.text("name"),
          .inputs = {arguments.all("inputs"), tableOptions(arguments), pictureOptions(arguments)},
          .destination = destination,
          .asTable = asTable,
          .wanted = arguments.has("gradients") ? Wanted::Gradients : Wanted::Outputs,
          .checkpoint = arguments.last("checkpoint", weightsFileIn),
          .seed = arguments.integer("seed", 0).value_or(0),
          .trainer = trainerOptions(arguments)};
}

void run(const RunRequest &request) {
  const CompiledFolder folder(request.folder, request.name);
  Destinations destinations;
  destinations.read(request.inputs.sources);
  destinations.read({request.checkpoint.value_or("")});
  destinations.readCompiled(folder.file(""));
  destinations.add(request.destination, FileKind::Outputs);
  data::DataFiles files;
  files.layout = withOptions(layoutIn(request.checkpoint), request.inputs.table);
  files.pictureOptions = request.inputs.pictures;
  const data::Arrays arrays =
      openInputs(files, request.inputs.sources, folder, request.wanted, printedNotes);
  if (!files.hasReadTable())
    forbid(request.inputs.table, "is for CSV files, and the inputs have none");

  Trainer trainer = folder.makeTrainer(request.trainer);
  if (request.checkpoint)
    loadWeights(trainer, folder, *request.checkpoint, printedNotes);
  else
    noteInitialWeights(folder);
  gradc_settings settings = trainer.settings();
  settings.seed = request.seed;
  trainer.setSettings(settings);

  const auto [results, scores, areStacked] =
      infer(trainer, folder, arrays, request.wanted, printedNotes);
  const auto pictures = picturesIn(arrays);
  if (request.asTable)
    writePredictions(request.destination, folder, results, files.layout.classes, areStacked,
                     pictures ? std::span(pictures->names) : std::span<const std::string>());
  else
    data::writeSafetensors(request.destination, results);
  destinations.markWritten();
  if (scores)
    print(scores->text(""));
}

} // namespace

Command runCommand() {
  const FlagGroup own{
      "",
      {{"inputs", "[INPUT=]FILE",
        "Tensors named as the inputs, a CSV table, pictures, or the file of one input"},
       {"o", "OUT.safetensors",
        "Gets every output, and the loss if there are labels. OUT.csv gets a row for each sample"},
       {"gradients", "", "Run one batch in training mode, and add grad/NAME"},
       {"checkpoint", "FILE", "Use these weights"},
       {"seed", "N", "Selects the dropout masks of --gradients (default: 0)"}}};
  return {"run",
          "DIR --inputs IN -o OUT.safetensors",
          "Compute outputs, the loss or gradients for the tensors in a file",
          "gradc run net --inputs test.npz --checkpoint tuned.safetensors -o out.safetensors",
          {own, folderFlags(), tableFlags(), pictureFlags()},
          [](const Arguments &arguments) { run(parseRequest(arguments)); }};
}

} // namespace gradc::cli
