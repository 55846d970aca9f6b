#include "train/feed/Dataset.h"

#include "train/data/WatchedFile.h"

#include <nlohmann/json.hpp>

namespace gradc::train {
namespace {

/// `origin` completes the name of each array in messages.
data::Arrays pairInOrder(const DataInMemory &tensors, std::span<const data::InputSpec> inputs,
                         std::string_view origin) {
  if (tensors.size() > inputs.size())
    refuse("there are ", tensors.size(), " tensors ", origin, ", and the model has ",
           counted(std::ssize(inputs), "input"));
  data::Arrays arrays;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string &name = inputs[i].name;
    if (i < tensors.size() && tensors[i])
      (arrays[name] = *tensors[i]).label = concat("the tensor ", origin, " for '", name, "'");
    else if (!inputs[i].optional)
      refuse("input '", name, "' is missing from the tensors ", origin);
  }
  return arrays;
}

/// Takes from what a memory budget leaves for data, if there is one.
void takeRoom(data::DataFiles &files, int64_t bytes, const auto &...whatAndRemedy) {
  if (!files.room)
    return;
  if (bytes > *files.room)
    refuse("the memory budget leaves ", byteSize(static_cast<double>(*files.room)),
           " for data, and ", byteSize(static_cast<double>(bytes)), " are needed for ",
           whatAndRemedy..., ", or compile with a larger budget");
  *files.room -= bytes;
}

} // namespace

DataInFiles filesOf(const Dataset &dataset) {
  const auto *files = std::get_if<DataInFiles>(&dataset);
  return files == nullptr ? DataInFiles() : *files;
}

std::shared_ptr<data::Pictures> picturesIn(const data::Arrays &arrays) {
  for (const auto &[input, array] : arrays)
    if (array.pictures)
      return array.pictures;
  return nullptr;
}

data::Arrays openFiles(data::DataFiles &files, std::span<const std::string> sources,
                       std::span<const data::InputSpec> wanted, const Model &model,
                       data::DataFiles::Purpose purpose, const Notes &note) {
  if (!files.room)
    files.room = model.roomForData();
  data::Arrays arrays = files.open(sources, wanted, purpose);
  files.refuseMisspelt(model.inputs(), arrays);
  if (!files.pictureOptions.isEmpty() && !picturesIn(arrays))
    refuse("--preprocessor, --image-size, --resize, --mean and --std are for a folder of pictures, "
           "and the data has none");
  for (const auto &texts : {files.notes, files.describeUnused()})
    for (const std::string &text : texts)
      note(text);
  for (const auto &[input, array] : arrays)
    if (files.room && !data::keepLittleOf(array.data))
      takeRoom(files, std::ssize(array.data), array.label,
               ": save it as safetensors or an uncompressed .npz, which is read in place");
  return arrays;
}

OpenData openData(const Dataset &dataset, const Model &model, data::DataFiles &files,
                  data::DataFiles::Purpose purpose, const Notes &note) {
  const auto inputs = model.inputs();
  if (const auto *callback = std::get_if<DataFromCallback>(&dataset)) {
    const auto read = [inputs, callback](std::span<const int64_t> indices) {
      return pairInOrder(callback->read(indices, inputs.size()), inputs, "from the callback");
    };
    auto samples =
        std::make_shared<data::Samples>(inputs, callback->sampleCount, read, model.whyWhole());
    samples->joinPairs();
    return {{}, std::move(samples)};
  }

  const auto *tensors = std::get_if<DataInMemory>(&dataset);
  files.pictureOptions = filesOf(dataset).pictures;
  const data::Arrays arrays =
      tensors != nullptr ? pairInOrder(*tensors, inputs, "in memory")
                         : openFiles(files, filesOf(dataset).sources, inputs, model, purpose, note);
  for (const data::InputSpec &input : inputs)
    if (!arrays.contains(input.name) && !input.optional)
      refuse("the loss needs '", input.name, "': add a tensor of that name, or give ", input.name,
             "=FILE", files.hasReadTable() ? ", or a column of the table to --label-column" : "",
             picturesIn(arrays) ? ", or put the pictures in folders that are named as the classes "
                                  "of the training data"
                                : "");
  auto samples = std::make_shared<data::Samples>(inputs, arrays, model.whyWhole());
  samples->splitIntoBatches();
  samples->joinPairs();
  // Each has a place in the order and perhaps a length, and any features have theirs.
  const int64_t bytesForEach = model.manifest().contains("cached") ? 64 : 16;
  takeRoom(files, samples->count() * bytesForEach, "a list of ", samples->count(),
           " samples: train on part of them at a time");
  return {arrays, std::move(samples), files.layout.classes};
}

} // namespace gradc::train
