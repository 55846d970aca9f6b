#include "tools/gradc/Console.h"
#include "tools/gradc/PictureFlags.h"
#include "tools/gradc/TableFlags.h"
#include "tools/report/ScoresText.h"
#include "train/evaluate/WholeData.h"
#include "train/files/LoadWeights.h"
#include "train/weights/ReadWeights.h"

#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

void run(const Arguments &arguments) {
  arguments.required("data");
  const DataInFiles files{arguments.all("data"), tableOptions(arguments),
                          pictureOptions(arguments)};
  const CompiledFolder folder(arguments.operand, arguments.text("name"));
  Trainer trainer = folder.makeTrainer(trainerOptions(arguments));
  if (const auto checkpoint = arguments.text("checkpoint"))
    loadWeights(trainer, folder, weightsFileIn(*checkpoint), printedNotes);
  else
    note("scoring the weights that the model was compiled with, since there is no --checkpoint");
  const OpenData data =
      openFor(trainer, folder, files, data::DataFiles::Purpose::Other, printedNotes);
  const Evaluation scores = evaluateAll(trainer, folder, data, [] { return false; });
  const Json report = reportScores(scores, data.samples->count(), data.classes);
  if (arguments.has("json"))
    print(dump(report));
  else
    print(describeScores(scores, report));
}

} // namespace

Command evalCommand() {
  const FlagGroup own{
      "",
      {{"data", "[INPUT=]FILE", "As for train: tensors, a CSV table or a folder of pictures"},
       {"checkpoint", "FILE", "Score these weights"},
       {"json", "", "Print the scores as JSON"}}};
  return {"eval",
          "DIR --data FILE",
          "Score a checkpoint on labelled data, and write nothing",
          "gradc eval net --data test.npz --checkpoint tuned.safetensors",
          {own, folderFlags(), tableFlags(), pictureFlags()},
          run};
}

} // namespace gradc::cli
