// Finds before the first step what would otherwise stop a run later.
#pragma once

#include "tools/gradc/Batches.h"
#include "tools/gradc/CompiledFolder.h"

namespace gradc::cli {

struct DataSet {
  data::Arrays arrays;
  std::shared_ptr<data::Samples> samples;
};

/// A hash of each input's array, whichever file holds it.
Json fingerprintsOf(const data::Arrays &arrays);

/// Reads every value once. The model decides about those that look wrong, by running a batch that
/// has them, so it runs only a few.
void checkData(Trainer &trainer, const CompiledFolder &folder, const DataSet &set,
               int64_t batchSize, std::string_view what);

/// Fails if the losses take classes, and every label is the one that they ignore.
void requireValidLabel(const CompiledFolder &folder, Batches &batches, std::string_view what);

} // namespace gradc::cli
