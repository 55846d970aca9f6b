// The flags for large language models.
#pragma once

#include "compiler/Options.h"
#include "tools/gradc/Command.h"

namespace gradc::cli {

/// These add to the groups in CompileFlags.h.
FlagGroup withAdapterFlags(FlagGroup group);
FlagGroup withBudgetFlags(FlagGroup group);

CompileOptions withLanguageOptions(const Arguments &arguments, CompileOptions options);

} // namespace gradc::cli
