// The attributes that gradc knows. A node with any other is refused, since it may mean anything.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

/// Names the attributes that the node's op does not have, and the remedy. Empty if there are none.
std::string whyAttributesUnknown(const NodeRecord &node);

} // namespace gradc::importer
