#pragma once

#include <array>
#include <string_view>

namespace gradc::rt {

/// At the values of gradc_program.optimizer.
inline constexpr auto optimizerNames =
    std::to_array<std::string_view>({"none", "adamw", "adamw-ort", "sgd"});

} // namespace gradc::rt
