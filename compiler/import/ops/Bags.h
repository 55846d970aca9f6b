#pragma once

#include "compiler/import/exporters/TorchBags.h"
#include "compiler/import/translate/Registry.h"

namespace gradc::importer {

/// The results of such a loop, from all its bags at once. As in PyTorch, an empty one gives zeros.
Results reduceBags(Node &n, const BagLoop &loop);

/// For a node around such a loop that is marked `isOfBags`. The loop's result stands for its
/// sequence.
Results passBags(Node &n);

} // namespace gradc::importer
