// Which files of an output folder a compilation may replace: only those of an earlier one.
#pragma once

#include <llvm/Support/JSON.h>

#include <filesystem>

namespace gradc {

/// What a manifest records of the files beside it, so that they can be known again.
llvm::json::Object digestsOf(const std::filesystem::path &folder, const std::string &name);

/// Whether an earlier compilation wrote NAME.so there.
bool holdsSharedLibrary(const std::filesystem::path &folder, const std::string &name);

/// Throws gradc::Error if a file in `staging` would replace one in `folder` that gradc did not
/// write, or one of the `sources`.
void requireReplaceable(const std::filesystem::path &folder, const std::filesystem::path &staging,
                        const std::string &name, llvm::ArrayRef<std::filesystem::path> sources);

} // namespace gradc
