#include "tools/folder/InertProgram.h"
#include "tools/gradc/Command.h"
#include "tools/gradc/Console.h"
#include "train/files/LoadWeights.h"
#include "train/files/RunFiles.h"

namespace gradc::cli {
namespace {

void run(const Arguments &arguments) {
  const std::string destination = arguments.required("o");
  const std::string checkpoint = arguments.required("checkpoint");
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  Destinations destinations;
  destinations.read({checkpoint});
  destinations.readCompiled(folder.file(""));
  RunFiles files;
  files.claimCheckpoint(destinations, destination);
  requireOrtCheckpoint(checkpoint);
  const InertProgram program(folder);
  Trainer trainer = program.makeTrainer();
  loadWeights(trainer, checkpoint, printedNotes, OrtOptimizer::Keep);
  files.keepCheckpoint(printedNotes);
  trainer.save(files.checkpoint);
}

} // namespace

Command convertCommand() {
  const FlagGroup own{"",
                      {{"checkpoint", "FILE", "A checkpoint of ONNX Runtime"},
                       {"o", "OUT.safetensors", "The file to write"},
                       nameFlag()}};
  return {"convert",
          "DIR --checkpoint FILE -o OUT.safetensors",
          "Turn a checkpoint of ONNX Runtime into one that the runtime loads",
          "gradc convert net --checkpoint artifacts/checkpoint -o start.safetensors",
          {own},
          run};
}

} // namespace gradc::cli
