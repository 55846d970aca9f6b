// The edits that adapt a model to a task. Each does nothing unless its option asks for it.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

/// `--classes`
void replaceLastLayer(Model &model, const ImportOptions &options);
/// `--batch`, where the inputs have a fixed axis 0.
void freeBatchSize(Model &model, const ImportOptions &options);
/// `--head`
void addHead(Model &model, const ImportOptions &options);
/// `--standardize`
void standardize(Model &model, const ImportOptions &options);

} // namespace gradc::importer
