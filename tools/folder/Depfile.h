#pragma once

#include "train/Wording.h"

#include <filesystem>
#include <vector>

namespace gradc::tools {

/// Writes a rule by which `object` depends on `sources`, in the syntax of Make, which Ninja and
/// CMake read too.
void writeDepfile(const std::string &path, const std::filesystem::path &object,
                  const std::vector<std::filesystem::path> &sources, const train::Notes &warn);

} // namespace gradc::tools
