// Feeding a model's inputs from the columns of a table.
#pragma once

#include "train/data/Samples.h"
#include "train/data/Table.h"
#include "train/data/pictures/Preprocessing.h"

namespace gradc::data {

/// How to read tables and pictures. The training data settles the last three, so that later files
/// are read alike.
struct TableLayout {
  std::vector<std::string> labelColumns;
  std::vector<std::string> ignoredColumns;
  char decimalMark = 0; ///< 0 leaves it to the file.
  /// The columns that feed each input other than the labels, in order.
  std::map<std::string, std::vector<std::string>> columnsOf;
  /// The name of each class, by its index.
  std::vector<std::string> classes;
  Preprocessing pictures;
};

struct TableRequest {
  /// Those that the table may feed.
  std::vector<InputSpec> inputs;
  /// The input that `labelColumns` are for, which another file may feed.
  std::string labelInput;
  /// The input for the columns that no other takes. If empty, it is the one that is left.
  std::string assignedInput;
  /// Whether names that the layout lacks make a new list of classes.
  bool isTrainingData = false;
};

/// Adds to the layout what the table shows, and to `notes` what a user should know of the reading.
Arrays readColumns(const Table &table, const TableRequest &request, TableLayout &layout,
                   std::vector<std::string> &notes);

} // namespace gradc::data
