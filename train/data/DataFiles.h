// Pairs what is in data files with a model's inputs.
#pragma once

#include "train/data/Columns.h"

namespace gradc::data {

class DataFiles {
public:
  enum class Purpose : uint8_t { Training, Other };

  /// Opens the arrays for these inputs, and requires those that are neither optional nor only for
  /// the loss. Each source is FILE, NAME=FILE or NAME=FILE:TENSOR, where a tensor may be a column,
  /// and a file a folder of pictures.
  Arrays open(std::span<const std::string> sources, std::span<const InputSpec> inputs,
              Purpose purpose);

  /// Names the arrays that the last call found and that feed nothing.
  std::vector<std::string> describeUnused() const;
  /// Fails if one of those is named almost as an input that `arrays` lack.
  void refuseMisspelt(std::span<const InputSpec> inputs, const Arrays &arrays) const;

  bool hasReadTable() const { return !tables->empty(); }

  TableLayout layout;
  PictureOptions pictureOptions;
  /// Under a memory budget, the bytes that data may still take in memory.
  std::optional<int64_t> room;
  /// What to try instead where training data does not fit the layout.
  std::optional<TableLayout> fallback;
  /// What a user should know of how the last call read its tables.
  std::vector<std::string> notes;

private:
  struct Source;

  Arrays openAll(std::span<const Source> sources, std::span<const InputSpec> inputs,
                 Purpose purpose);
  Arrays openTable(const Source &source, TableRequest request);

  /// Their names, by path. A copy of this object shares them.
  std::shared_ptr<std::map<std::string, std::vector<std::string>>> unused =
      std::make_shared<std::map<std::string, std::vector<std::string>>>();
  /// By path. A copy of this object shares them, so that each is parsed once.
  std::shared_ptr<std::map<std::string, Table>> tables =
      std::make_shared<std::map<std::string, Table>>();
};

} // namespace gradc::data
