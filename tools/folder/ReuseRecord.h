// NAME.reuse, which tells whether the files beside it are still those of a request.
#pragma once

#include "compiler/Compiler.h"
#include "support/Hash.h"

#include <ctime>

namespace gradc::tools {

/// The clock by which the kernel dates files.
timespec fileClock();

/// The warnings of the compilation, if its results still hold. `stem` is the path of those without
/// their extensions.
std::optional<std::vector<std::string>> findEarlier(const rt::Hash &request,
                                                    const std::string &stem);

/// `start` is the fileClock() from before compiling.
void recordCompilation(const rt::Hash &request, const std::string &stem,
                       const CompileReport &report, timespec start);

} // namespace gradc::tools
