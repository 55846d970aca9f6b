// Undoes what exporters do to parameters: they merge, drop, copy and repeat them.
#pragma once

#include "compiler/import/Model.h"

namespace gradc::importer {

/// Gives each parameter one initializer of its own.
void restoreParameters(Model &model, const ImportOptions &options);

} // namespace gradc::importer
