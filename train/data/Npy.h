#pragma once

#include "train/data/Blob.h"

namespace gradc::data {

inline constexpr std::string_view npyMagic = "\x93NUMPY";

Array readNpy(const Blob &blob);

} // namespace gradc::data
