#pragma once

#include "train/data/Blob.h"

namespace gradc::data {

/// Whether the file starts with a byte-order mark, or with a line that has no control characters.
bool isText(const Blob &file);

/// As UTF-8. Without a byte-order mark, a file is UTF-8 or else Windows-1252.
std::string decodeText(const Blob &file);

/// With each accent joined to its letter: Unicode's NFC.
std::string composed(std::string_view text);

/// The same for texts that differ only in case, width or invisible characters.
std::string foldCase(std::string_view text);

} // namespace gradc::data
