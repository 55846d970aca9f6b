// Reads the table of roles from a manifest, or from the description of a model.
#pragma once

#include "train/Model.h"

#include <nlohmann/json.hpp>

namespace gradc::train {

inline bool hasRole(const Json &tensor, std::string_view role) {
  return tensor.value("role", "") == role;
}

/// Axis 0, where that has not been found out.
inline std::optional<size_t> sampleAxisOf(const Json &tensor) {
  const Json axis = tensor.value("sample_axis", Json(0));
  return axis.is_null() ? std::nullopt : std::optional(axis.get<size_t>());
}

} // namespace gradc::train
