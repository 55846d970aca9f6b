#pragma once

#include "tools/gradc/Execute.h"

namespace gradc::cli {

/// Writes CSV with a row for each sample and a column for each of its values in every output. The
/// output of a classifier is preceded by `class`: its name among `names`, or else its number.
void writePredictions(const std::string &path, const CompiledFolder &folder, const Results &results,
                      std::span<const std::string> names, bool areStacked);

} // namespace gradc::cli
