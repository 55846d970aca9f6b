// An application's own values, which checkpoints keep.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace gradc::rt {

/// The alternatives are in the order of gradc_property_type.
using Property = std::variant<int64_t, double, std::string>;
using Properties = std::map<std::string, Property, std::less<>>;

} // namespace gradc::rt
