// Imports a node as a call to the application, for `--partition`.
#pragma once

#include "compiler/import/translate/Dimensions.h"
#include "compiler/import/translate/Registry.h"

namespace gradc::importer {

/// A graph among the attributes could not be handed over.
bool canRunOnHost(const NodeRecord &node);

/// The results take their types and shapes from the model's value_info, or from `--shape`.
Results importOnHost(Node &n, const Dimensions &dimensions);

} // namespace gradc::importer
