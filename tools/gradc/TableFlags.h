// The flags that say how to read CSV files.
#pragma once

#include "tools/gradc/Command.h"
#include "train/feed/TableLayouts.h"

namespace gradc::cli {

FlagGroup tableFlags();
TableOptions tableOptions(const Arguments &arguments);
/// For data without a table: fails if a flag was given, since it would do nothing.
void forbid(const TableOptions &options, std::string_view reason);

} // namespace gradc::cli
