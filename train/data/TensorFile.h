#pragma once

#include "train/data/Blob.h"

#include <functional>

namespace gradc::data {

/// The arrays of a file by name. Each is read only when asked for, so one that nobody needs costs
/// nothing and may be of any kind. The one array of a .npy or IDX file has an empty name.
using TensorFile = std::map<std::string, std::function<Array()>>;

Blob mapFile(const std::string &path);

bool isSafetensors(const Blob &file);
/// Whether it is text in none of the other formats, and so can only be CSV.
bool isTable(const Blob &file);
/// The file itself, unless it is gzipped.
Blob unpack(const Blob &file);

/// Tells safetensors, .npy, .npz and IDX by their contents, also when gzipped.
TensorFile readTensorFile(const Blob &file);

} // namespace gradc::data
