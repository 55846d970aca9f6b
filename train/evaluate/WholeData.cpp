#include "train/evaluate/WholeData.h"

namespace gradc::train {

void requireTable(const Dataset &data, bool hasReadTable) {
  if (!hasReadTable && !filesOf(data).table.isEmpty())
    refuse("the dataset has options for CSV files, and no such file");
}

OpenData openFor(Trainer &trainer, const Model &model, const Dataset &data,
                 data::DataFiles::Purpose purpose, const Notes &note) {
  data::DataFiles readers;
  readers.layout = withOptions(layoutOf(trainer), filesOf(data).table);
  adoptLayout(readers, model.manifest(), purpose);
  OpenData open = openData(data, model, readers, purpose, note);
  requireTable(data, readers.hasReadTable());
  if (open.samples->count() == 0)
    refuse("the data has 0 samples");
  return open;
}

Evaluation evaluateAll(Trainer &trainer, const Model &model, const OpenData &data,
                       const std::function<bool()> &stop) {
  if (model.losses().empty())
    refuse("the model has no loss to evaluate: compile it with --loss");
  Batches all(data.samples, std::nullopt);
  const auto evaluation = evaluate(trainer, model, all, stop);
  if (!evaluation)
    rt::fail(GRADC_INVALID_STATE, "the evaluation was stopped");
  if (!evaluation->hasValidLabel)
    refuse("the data has no valid label, so there is no loss");
  return *evaluation;
}

} // namespace gradc::train
