#pragma once

#include "runtime/platform/UserFiles.h"

namespace gradc::train {

/// A folder of the user's cache, made if need be. Empty unless only this user can write to it.
std::optional<std::filesystem::path> openCache(std::string_view part);

/// Empty if there is none.
std::filesystem::path temporaryFolder();

/// For rt::makeScratch: in that cache, or else the temporary folder.
std::filesystem::path scratchFolder();

} // namespace gradc::train
