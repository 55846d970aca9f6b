// The flags of every command that takes a model.
#pragma once

#include "tools/folder/Compilation.h"
#include "tools/gradc/Command.h"

namespace gradc::cli {

FlagGroup importFlags();
FlagGroup lossFlags();
FlagGroup targetFlags();

CompileOptions compileOptions(const Arguments &arguments);
/// Every tensor in the files that this flag names.
std::vector<ConstantInput> readNamedTensors(const Arguments &arguments, const std::string &flag);

/// Tells how many were compiled, and in what time.
void noteKernels(const CompileReport &report);
/// Tells that or the reuse, with the warnings.
void noteCompilation(const Compilation &compilation);

} // namespace gradc::cli
