#pragma once

#include "compiler/import/translate/Trial.h"

namespace gradc::importer {

/// Whether a value is provably `times` equal pieces, one after another along an axis.
bool repeatsAlong(Trial &trial, ValueId id, int64_t axis, int64_t times);

/// Whether two tensors are constants, and equal once broadcast.
bool provablyEqual(Facts &facts, Tensor a, Tensor b);

} // namespace gradc::importer
