#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

/// The model with its edits, in inference mode and serialized. Each parameter is an initializer of
/// the main graph, under the name given here and without data. All other data is inline.
std::string exportTemplate(const Model &model, const std::map<ValueId, std::string> &parameters);

} // namespace gradc::importer
