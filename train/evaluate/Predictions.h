#pragma once

#include "train/evaluate/Execute.h"

namespace gradc::train {

/// Writes CSV with a row for each sample and a column for each of its values in every output. The
/// output of a classifier is preceded by `class`: its name among `names`, or else its number.
/// Before that comes `file`, if the samples are `files`.
void writePredictions(const std::string &path, const Model &model, const Results &results,
                      std::span<const std::string> names, bool areStacked,
                      std::span<const std::string> files);

} // namespace gradc::train
