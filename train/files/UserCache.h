#pragma once

#include <filesystem>
#include <optional>

namespace gradc::train {

/// A folder of the user's cache, made if need be. Empty unless only this user can write to it.
std::optional<std::filesystem::path> openCache(std::string_view part);

} // namespace gradc::train
