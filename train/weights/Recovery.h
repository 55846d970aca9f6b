// An exporter may reshape, cut up or reorder a tensor, and records too little to undo that. The
// values that it started with show where each part came from.
#pragma once

#include "train/data/Array.h"

namespace gradc::train {

/// Writes each row or column of `trained` to the place in `into` at which `original` has that of
/// `initial`. Returns false if a part is not there, or in several places. All are float32.
bool putBack(const data::Buffer &initial, const data::Buffer &trained, const data::Buffer &original,
             data::Buffer &into);

} // namespace gradc::train
