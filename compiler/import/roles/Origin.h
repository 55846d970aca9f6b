// What it takes to give a model's weights back to their author. docs/formats.md has the keys.
#pragma once

#include "compiler/import/edits/Adapters.h"

namespace gradc::importer {

/// As JSON.
std::string describeOrigin(const Model &model, llvm::ArrayRef<MergeableAdapter> adapters);

} // namespace gradc::importer
