// How the commands read CSV files, and what a checkpoint remembers of that.
#pragma once

#include "tools/gradc/CompiledFolder.h"
#include "train/data/DataFiles.h"

#include <gradc/gradc.hpp>

namespace gradc::cli {

FlagGroup tableFlags();

/// The columns and classes that a checkpoint was trained on. Empty for any other file.
data::TableLayout layoutIn(const std::optional<std::string> &checkpoint);
/// `layout` with what the flags say.
data::TableLayout withFlags(data::TableLayout layout, const Arguments &arguments);
void remember(Trainer &trainer, const data::TableLayout &layout);
/// The parts that are not empty, as JSON by the name of their property.
std::map<std::string, std::string> describeLayout(const data::TableLayout &layout);

/// Takes the columns and classes that a model's manifest or description has, where no checkpoint
/// or flag has said otherwise.
void adoptLayout(data::DataFiles &files, const Json &model, data::DataFiles::Purpose purpose);

} // namespace gradc::cli
