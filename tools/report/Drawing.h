#pragma once

#include "tools/folder/CompiledFolder.h"

namespace gradc::tools {

/// A Graphviz graph of one entry in a manifest: a box for each partition, which holds its kernels
/// in the order that they run. Without a name, it draws "partial", or else "infer".
std::string drawEntry(const Json &manifest, const std::optional<std::string> &name);

} // namespace gradc::tools
