// Where samples come from, and how they are paired with a model's inputs.
#pragma once

#include "train/feed/TableLayouts.h"

#include <variant>

namespace gradc::train {

struct DataInFiles {
  /// Each is FILE, NAME=FILE or NAME=FILE:TENSOR.
  std::vector<std::string> sources;
  TableOptions table;
  data::PictureOptions pictures;
};

/// For each input in the program's order, unless it is absent.
using DataInMemory = std::vector<std::optional<data::Array>>;

struct DataFromCallback {
  int64_t sampleCount = 0;
  /// Gives these samples. What it returns need last only until the next call.
  std::function<DataInMemory(std::span<const int64_t> indices, size_t inputCount)> read;
};

using Dataset = std::variant<DataInFiles, DataInMemory, DataFromCallback>;

/// It is empty unless the data is in files.
DataInFiles filesOf(const Dataset &dataset);

struct OpenData {
  data::Arrays arrays; ///< Empty for data from a callback.
  std::shared_ptr<data::Samples> samples;
  /// Their names, where the data or the weights have any.
  std::vector<std::string> classes;
};

/// Null if there are none.
std::shared_ptr<data::Pictures> picturesIn(const data::Arrays &arrays);

/// The arrays that feed `wanted`, with notes on how they were read and on those that are left over.
data::Arrays openFiles(data::DataFiles &files, std::span<const std::string> sources,
                       std::span<const data::InputSpec> wanted, const Model &model,
                       data::DataFiles::Purpose purpose, const Notes &note);

/// Requires all that the loss needs, and readies the samples for batches.
OpenData openData(const Dataset &dataset, const Model &model, data::DataFiles &files,
                  data::DataFiles::Purpose purpose, const Notes &note);

} // namespace gradc::train
