#pragma once

#include "compiler/import/translate/Node.h"

namespace gradc::importer {

/// The node's average pooling of floats, which have their channels on axis 1.
Tensor averagePool(Node &n, Tensor x);

} // namespace gradc::importer
