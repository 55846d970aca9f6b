// Hashes of what a compiled folder depends on.
#pragma once

#include "compiler/Options.h"
#include "support/Hash.h"

namespace gradc::tools {

/// Of this build of gradc, and of the machine that it compiles for by default.
rt::Hash hashToolchain();

/// Of those, the options and the paths of the model's files, but not of their contents.
rt::Hash hashRequest(const std::string &model, const CompileOptions &options);

void addContents(rt::Hash &hash, const std::string &path);
/// For a file that changes only by being written anew.
void addStamp(rt::Hash &hash, const std::filesystem::path &path);

} // namespace gradc::tools
