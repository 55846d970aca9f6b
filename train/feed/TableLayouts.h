// How CSV files and pictures are read, and what a checkpoint remembers of that.
#pragma once

#include "train/Model.h"
#include "train/data/DataFiles.h"

namespace gradc::train {

/// What a user says of the tables. Each part that is empty leaves the layout's as it is.
struct TableOptions {
  bool isEmpty() const {
    return labelColumns.empty() && ignoredColumns.empty() && decimalMark == 0;
  }
  /// A column that is both a label and ignored.
  std::optional<std::string> contradiction() const;

  std::vector<std::string> labelColumns;
  std::vector<std::string> ignoredColumns;
  char decimalMark = 0;
};

/// The columns and classes that a checkpoint was trained on. Empty for any other file.
data::TableLayout layoutIn(const std::optional<std::string> &checkpoint);
data::TableLayout layoutOf(const Trainer &trainer);
data::TableLayout withOptions(data::TableLayout layout, const TableOptions &options);
/// Tables are read as they were for the weights that a run starts from. Unless it resumes, those
/// may also be meant for other columns or classes.
void startFromLayout(data::DataFiles &files, const data::TableLayout &earlier,
                     const TableOptions &options, bool resumes);
void remember(Trainer &trainer, const data::TableLayout &layout);
/// The parts that are not empty, as JSON by the name of their property.
std::map<std::string, std::string> describeLayout(const data::TableLayout &layout);

/// Takes the columns and classes that a model's manifest or description has, where no checkpoint
/// or flag has said otherwise.
void adoptLayout(data::DataFiles &files, const Json &model, data::DataFiles::Purpose purpose);

} // namespace gradc::train
