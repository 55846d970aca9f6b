#pragma once

#include "compiler/import/translate/Node.h"

namespace gradc::importer {

/// How often a Loop runs, if that follows from constants and dimensions alone. Its condition may
/// compare counters with those, as the `while` loops of TensorFlow and TorchScript do.
std::optional<Dim> findTripCount(Node &n, const Graph &body);

} // namespace gradc::importer
