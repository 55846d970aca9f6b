// The flags of every command that takes a model.
#pragma once

#include "compiler/Compiler.h"
#include "tools/gradc/Command.h"

namespace gradc::cli {

FlagGroup importFlags();
FlagGroup lossFlags();
FlagGroup targetFlags();

CompileOptions compileOptions(const Arguments &arguments);
/// Whether these are one `mse` or `l1`, on the first output.
bool isRegression(std::span<const std::string> losses);
/// Every tensor in the files that this flag names.
std::vector<ConstantInput> readNamedTensors(const Arguments &arguments, const std::string &flag);

/// Compiles, and tells the user the warnings and the time.
CompileReport compileAndReport(const std::string &model, const std::string &folder,
                               const CompileOptions &options);

} // namespace gradc::cli
