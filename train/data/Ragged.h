// What a tensor file says of a tensor through others beside it. docs/formats.md has the format.
#pragma once

#include "train/data/TensorFile.h"

namespace gradc::data {

/// Takes each NAME.lengths out of the file, and makes NAME the samples of those lengths.
void joinLengths(TensorFile &file);

/// Takes each NAME.classes out of the file. NAME then counts as `classes` do, which are set from
/// the file if they are empty. Such a tensor must be opened while `classes` lives.
void joinClasses(TensorFile &file, std::vector<std::string> &classes);

/// For ragged tokens: 1 at each of them, and 0 as padding.
Array maskOf(const Array &tokens);

} // namespace gradc::data
