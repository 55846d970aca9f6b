// Finds the axis that counts samples in each input and output.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

class Translator;

struct SampleAxes {
  /// A tensor that is not here is the same for all samples, or combines them. Without any, a whole
  /// call is one sample.
  std::map<ValueId, int64_t> axes;
  /// Why axis 0 does not count them. Empty where it does.
  std::string evidence;
};

/// For a translator that has been through all the nodes.
SampleAxes findSampleAxes(Translator &translator);

/// Finds them before any edit, where `--batch` has to know which axis it is for.
void locateSamples(Model &model, const ImportOptions &options);

/// The options, with some range for each dimension that they leave open.
ImportOptions withTrialRanges(const Model &model, ImportOptions options);

} // namespace gradc::importer
